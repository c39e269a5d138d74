"""Print what this machine has. Exit with the reason if a GPU is asked for and torch can use none."""

import platform
import sys

import torch

from oppo_dist.doctor.node_checks import installed
from oppo_dist.resources import gpus, machine

print(*(f"{name}=={version}" for name, version in installed().items()), sep="\n")
print(f"torch=={torch.__version__} is built for CUDA {torch.version.cuda}, on {platform.system()}")
print(f"{machine.processor()}; {machine.cores()} cores, {machine.memory_bytes() / 1e9:.0f} GB")
if sys.argv[1] == "cpu":
    print("This is a rehearsal on the CPU. It says nothing about a GPU.")
elif not gpus.count():
    sys.exit("This machine has no GPU, or CUDA_VISIBLE_DEVICES hides it. Run where `nvidia-smi` lists a card.")
elif (card := gpus.try_gpu()).problem:
    sys.exit(f"{card.complaint}. {gpus.ADVICE}.")
else:
    print(f"GPUs: {gpus.count()}. The first is a {card.name}, with {card.memory_bytes / 1e9:.0f} GB")
    print(f"driver=={gpus.driver_version()}, cuDNN {torch.backends.cudnn.version()}")
