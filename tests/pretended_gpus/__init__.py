"""GPUs that only claim to be there: processes say what their card is, and then compute on the CPU."""

import json
import os
from pathlib import Path

A100 = {"name": "A100", "memory_bytes": 40 * 10**9, "has_bf16": True}
T4 = {"name": "T4", "memory_bytes": 15 * 10**9, "has_bf16": False}
V100 = {"name": "V100", "problem": "CUDA error: no kernel image is available for execution on the device"}


def visible_cards(count):
    """Return the variable with which Ray accepts so many cards. CUDA knows no such ids, so real ones stay hidden."""
    return {"CUDA_VISIBLE_DEVICES": ",".join(f"GPU-pretended-{index}" for index in range(count))}


class PretendedGpus:
    """`environment` makes each Python process that is started with it pretend, through `sitecustomize.py`."""

    def __init__(self, folder, card=A100):
        self._folder = folder
        path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
        self.environment = {"PYTHONPATH": path, "PRETENDED_GPUS": str(folder)}
        self.become(card)

    def become(self, card):
        """A node whose environment has PRETENDED_CARD keeps that one."""
        (self._folder / "card.json").write_text(json.dumps(card))
        (self._folder / "uses.jsonl").write_text("")

    def uses(self, by):
        """The process, the node and the visible card for each use by `try_gpu`, `LearnerWorker` or `BonusWorker`."""
        lines = map(json.loads, (self._folder / "uses.jsonl").read_text().splitlines())
        return {tuple(where) for what, *where in lines if what == by}
