"""`tests/stored` holds tiny runs of each format, as the release that brought it in wrote them. Never regenerate one."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from oppo_dist import Config, load_run, train
from oppo_dist.store.checkpoints import weights_sha256
from oppo_dist.store.folder import Folder
from oppo_dist.store.reader import StoredRun
from oppo_dist.store.record import FORMAT

STORED = Path(__file__).parents[1] / "stored"


def test_there_is_a_stored_run_of_the_present_format():
    assert list(STORED.glob(f"format-{FORMAT}/*/summary.json"))


@pytest.mark.parametrize(
    "stored", sorted(STORED.glob("format-*/*")), ids=lambda path: f"{path.parent.name}-{path.name}"
)
def test_a_stored_run_opens_whole_and_goes_on(tmp_path, stored):
    out = shutil.copytree(stored, tmp_path / "run")
    run = load_run(out)
    summary, episodes, stored = run.summary, run.episodes, StoredRun(Folder(out))
    assert len(episodes) == summary["episodes"] > 0 and len(run.metrics) == summary["rounds"]
    assert weights_sha256(stored.checkpoints.weights(stored.resume_point())) == summary["weights_sha256"]
    assert run.policy().act(np.eye(6, dtype=np.uint8)[2]) in range(4)

    longer = train(Config.from_file(out / "config.yaml", frames=2 * summary["frames"]), out)
    assert longer.episodes[: len(episodes)].equals(episodes)
    assert longer.summary["updates"] > summary["updates"] > 0
    assert longer.summary["weights_sha256"] != summary["weights_sha256"]
