"""A real Ray whose GPUs are pretended, and a driver that has none."""

import json
import os
from unittest.mock import patch

import pytest

from oppo_dist import InputError, load_run, train
from oppo_dist.runtimes.on_ray.loopback import loopback_ray
from tests.command_line import invoke, start
from tests.many_nodes import add_node, many_nodes
from tests.pretended_gpus import A100, T4, V100, PretendedGpus, visible_cards
from tests.small_runs import small

LONG = pytest.mark.long
STUDY = "envs: pong\nseeds: SEEDS\nframes: 1\nmethods: {ppo: {algo: ppo, num_envs: 4, rollout_steps: 2}}"


def write_study(folder, seeds=1):
    (folder / "study.yaml").write_text(STUDY.replace("SEEDS", str(seeds)))
    return folder / "study.yaml"


@pytest.fixture(scope="class")
def gpus(tmp_path_factory):
    gpus = PretendedGpus(tmp_path_factory.mktemp("gpus"))
    with patch.dict(os.environ, gpus.environment | visible_cards(2)), loopback_ray(cpus=2, gpus=2):
        yield gpus


class TestOneNode:
    @pytest.mark.long
    def test_the_learners_try_their_own_cards_and_the_bonus_shares_the_first(self, gpus, tmp_path):
        gpus.become(T4)
        config = small("rainbow", "Pong", "pixelcnn", 2, runtime="ray", learners=2, actors=1)
        run = train(config, tmp_path)
        assert (run.summary["device"], run.summary["gpu"], run.settings["precision"]) == ("cuda", "T4", "fp32")
        assert gpus.uses("try_gpu") == gpus.uses("LearnerWorker")
        cards = {card for _, _, card in gpus.uses("LearnerWorker")}
        ((process, _, card),) = gpus.uses("BonusWorker")
        assert len(cards) == 2 and card in cards and process not in {each for each, _, _ in gpus.uses("LearnerWorker")}

    @LONG
    def test_a_gpu_run_goes_on_in_fp32_on_a_cpu_without_bf16(self, gpus, tmp_path, monkeypatch):
        gpus.become(A100)
        monkeypatch.setattr("oppo_dist.resources.machine.has_fast_bf16", lambda: False)
        config = small("ppo", "Pong", "none", 1, runtime="ray", actors=1)
        assert train(config, tmp_path).settings["precision"] == "bf16"
        run = train(config.replace(device="cpu", frames=128), tmp_path)
        changes = {change["what"]: change["to"] for change in run.summary["changes"]}
        assert changes == {"device": "cpu", "precision": "fp32"}

    @pytest.mark.parametrize("device", ["cuda", pytest.param("auto", marks=LONG)])
    def test_a_run_on_an_unusable_card(self, gpus, tmp_path, caplog, device):
        gpus.become(V100)
        config = small("ppo", "Pong", "none", 1, runtime="ray", actors=1, device=device)
        if device == "cuda":
            with pytest.raises(InputError, match="device is cuda, but torch cannot use the V100 on a-node: CUDA error"):
                train(config, tmp_path / "run")
            assert not (tmp_path / "run").exists()
        else:
            assert train(config, tmp_path / "run").summary["device"] == "cpu"
            assert len(caplog.messages) == 1 and "no kernel image" in caplog.text

    @LONG
    def test_more_learners_than_cards_are_refused_only_if_the_cards_work(self, gpus, tmp_path, monkeypatch):
        monkeypatch.setattr("oppo_dist.resources.machine.cores", lambda: 4)
        config = small("ppo", "bandit_tile", "none", 1, runtime="ray", actors=1, learners=3)
        gpus.become(T4)
        with pytest.raises(InputError, match="3 learners need 3 GPUs, and there are 2"):
            train(config, tmp_path)
        gpus.become(V100)
        assert train(config, tmp_path).summary["device"] == "cpu"

    @pytest.mark.parametrize("own_actors", [[], pytest.param(["--set", "actors=1"], marks=LONG)])
    @pytest.mark.long
    def test_a_study_on_an_unusable_card(self, gpus, tmp_path, own_actors):
        gpus.become(V100)
        command = "study", write_study(tmp_path), "--out", tmp_path / "out", *own_actors
        refused = invoke(*command, "--set", "device=cuda")
        assert refused.exit_code == 2 and "the study asks for cuda, but torch cannot use the V100" in refused.stderr
        result = invoke(*command)
        assert result.exit_code == 0 and result.stderr.count("warning") == 1 and "the runs use the CPU" in result.stderr
        assert load_run(tmp_path / "out/pong/ppo/seed-0").summary["device"] == "cpu" and len(gpus.uses("try_gpu")) == 2


@LONG
def test_a_study_of_one_run_gives_it_the_cores_beside_the_gpu(tmp_path):
    gpus, study = PretendedGpus(tmp_path, T4), write_study(tmp_path)
    command = "study", study, "--set", "group_size=2"
    with patch.dict(os.environ, gpus.environment | visible_cards(1)), loopback_ray(cpus=2, gpus=1):
        assert invoke(*command, "--out", tmp_path / "spread").exit_code == 0
        ((_, _, card),) = gpus.uses("LearnerWorker")
        assert invoke(*command, "--out", tmp_path / "inline", "--set", "runtime=inline").exit_code == 0
    spread, inline = (load_run(tmp_path / name / "pong/ppo/seed-0") for name in ("spread", "inline"))
    assert (spread.metrics["actors"].to_pylist(), inline.metrics["actors"].to_pylist()) == ([2], [1])
    assert (spread.summary["device"], card) == ("cuda", "GPU-pretended-0")
    assert spread.summary["weights_sha256"] == inline.summary["weights_sha256"]


@LONG
def test_a_cluster_is_asked_and_a_node_with_an_unusable_card_gets_no_gpu_runs(tmp_path):
    gpus = PretendedGpus(tmp_path, T4)
    with many_nodes(gpus.environment, num_cpus=1) as cluster:
        good, where = add_node(cluster, num_gpus=1), ("--address", cluster.address)
        tiny = "--env", "Pong", "--algo", "ppo", "--frames", 1, "--set", "num_envs=4", "--set", "rollout_steps=2"
        run = start("train", *tiny, "--out", tmp_path / "run", *where)
        assert "1 learner on cuda (T4), fp32" in run.communicate()[0] and run.returncode == 0

        add_node(cluster, num_gpus=1, env_vars={"PRETENDED_CARD": json.dumps(V100)})
        gpus.become(T4)
        study = start("study", write_study(tmp_path, seeds=4), "--out", tmp_path / "study", *where)
        assert "1 of the nodes with GPUs get no GPU runs" in study.communicate()[0] and study.returncode == 0
    assert [node for _, node, _ in gpus.uses("LearnerWorker")] == [good.node_id] * 4
