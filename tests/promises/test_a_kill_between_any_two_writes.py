"""Each state that a driver's folder passes through opens, and resumes to the undisturbed result."""

import shutil

from oppo_dist import load_run, train
from oppo_dist.store import tables
from oppo_dist.store.disk import Disk
from tests.small_runs import assert_same_result, small


def test_every_state_of_a_start_a_save_and_a_rollback_opens_and_resumes(tmp_path, monkeypatch):
    more = {"checkpoint_every": 256, "keep_checkpoints": 1, "keep_at": [512], "mlp_width": 4}
    config, out, states = small("rainbow", "bandit_tile", "none", 3, **more), tmp_path / "run", []

    def copying_after(change):
        def changed(*arguments):
            change(*arguments)
            states.append(shutil.copytree(out, tmp_path / str(len(states))))

        return changed

    monkeypatch.setattr(tables, "PART_ROWS", 1)
    with monkeypatch.context() as patch:
        for name in ("write", "delete"):
            patch.setattr(Disk, name, copying_after(getattr(Disk, name)))
        train(config.replace(frames=256), out)
        first = shutil.copytree(out, tmp_path / "first")
        train(config.replace(frames=512), out)
        shutil.copytree(first / "checkpoints", out / "checkpoints", dirs_exist_ok=True)
        (out / "checkpoints/000000000000512/groups.arrow").unlink()
        train(config.replace(frames=512), out)

    expected = train(config, tmp_path / "undisturbed")
    assert len(states) > 50
    for state in states:
        run = load_run(state)
        assert (len(run.metrics), len(run.episodes)) == (run.summary["rounds"], run.summary["episodes"])
        assert_same_result(train(config, state), expected)
