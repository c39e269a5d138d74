"""`oppo-dist export` writes a stored agent's policy as an ONNX file, and prints how to use it."""

import logging
from pathlib import Path

from oppo_dist.config.values import read_value
from oppo_dist.errors import InputError
from oppo_dist.export.extra import require_onnx
from oppo_dist.store.folder import Folder
from oppo_dist.store.search import require_policy


def print_export(run: str, file: Path, at: str | None, trust: bool) -> None:
    """Export the run's newest weights to `file`, or with `at`, those that `keep_at` saved at that many frames."""
    require_onnx()  # Before the imports below, which need that extra.
    from oppo_dist.evaluation.agent import open_agent
    from oppo_dist.export.checking import STEPS
    from oppo_dist.export.destination import check_destination, write
    from oppo_dist.export.exporting import exported

    try:
        budget = None if at is None else read_value("frames", at)
    except InputError as error:
        raise InputError(f"--at: {error}") from None
    folder = Folder(run)
    check_destination(file, folder)
    agent = open_agent(folder, budget, trust)
    require_policy(agent.run)
    for warning in agent.run.last_summary.get("warnings", ()):
        logging.getLogger(__name__).warning("%s", warning)
    export = exported(agent)
    check_destination(file, folder)  # A file may have appeared meanwhile.
    write(file, export.data)
    differences = ", ".join(f"{name} {difference:.1g}" for name, difference in export.differences.items())
    print(export.instructions)
    print(f"checked under onnxruntime on {STEPS} steps of play; largest differences: {differences}")
    print(f"wrote {file} ({len(export.data) / 1e6:.2f} MB)")
