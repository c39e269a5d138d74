"""The Nature network's convolutions, forward and backward on one core, computed four ways in turn.

On Ice Lake, a sample takes 879 µs with PyTorch, 821 with `torch.compile`, 778 with the first layer's blocks of pixels
folded into channels, and 558 with our kernels. `torch.compile` needs a C++ compiler, so the product does not use it.

usage: convolutions.py
"""

import time
from statistics import median
from unittest.mock import patch

import torch
from torch import nn

from oppo_actors.accel import direct
from oppo_actors.accel.convolutions import CACHED_IMAGES
from oppo_actors.devices import CPU, keep_freed_memory, place
from oppo_actors.nn.conv_stack import ConvStack
from oppo_dist.resources import machine

REPEATS = 20

keep_freed_memory()
torch.set_num_threads(1)
images = torch.randint(256, (128, 4, 84, 84), dtype=torch.uint8)
ours = ConvStack(4, 84, scale=1 / 255)
place(ours, CPU)
layers = nn.Sequential(*(each for layer in ConvStack(4, 84).layers for each in (layer, nn.ReLU())))
layers.to(memory_format=torch.channels_last)


def plain(batch):
    return layers((batch / 255).contiguous(memory_format=torch.channels_last))


def in_chunks(network):
    return lambda batch: torch.cat([network(chunk) for chunk in batch.split(CACHED_IMAGES)])


def folded(batch):
    with patch.object(direct, "suits_processor", lambda _: False):
        return ours(batch)


WAYS = {
    "channels-last": in_chunks(plain),
    "torch.compile": in_chunks(torch.compile(plain)),
    "space-to-depth": folded,
    "as a run does": ours,
}

for precision in ["fp32", "bf16"] if machine.has_fast_bf16() else ["fp32"]:
    seconds = {name: [] for name in WAYS}
    for _ in range(1 + REPEATS):
        for name, network in WAYS.items():
            began = time.perf_counter()
            with torch.autocast("cpu", enabled=precision == "bf16"):
                loss = network(images).sum()
            loss.backward()
            seconds[name].append(time.perf_counter() - began)
    for name, (first, *rest) in seconds.items():
        print(
            f"{precision}, {name:<15} {1e6 * median(rest) / len(images):5.0f} µs a sample; the first call {first:.1f} s"
        )
