"""`oppo-dist doctor`, with real processes, Redis, buckets and Ray."""

import json
import os
import re
import signal
import time
from dataclasses import replace
from itertools import dropwhile, islice
from types import SimpleNamespace

import pytest
import torch

from oppo_actors.bonuses.registry import BUILT_IN_BONUSES
from oppo_actors.bonuses.scorers import OnlineScorer
from oppo_dist import Config
from oppo_dist.doctor import examination, training_checks
from oppo_dist.doctor.agents import TrialAgent, all_agents
from oppo_dist.doctor.examination import examine
from oppo_dist.doctor.request import Request, request_before
from oppo_dist.engine.workers.job import Job
from oppo_dist.resources import gpus
from oppo_dist.runtimes.check_process import CheckFailed, CheckProcess, CheckSkipped, LocalCheckProcess, result_or_error
from oppo_dist.store.folder import Folder
from oppo_learners.encoders.registry import NETWORKS
from oppo_learners.host import LearnerHost
from oppo_learners.optim.adam import Adam
from oppo_learners.registry import algorithms
from tests.bucket_servers import SERVERS
from tests.command_line import COMMAND, invoke, start
from tests.many_nodes import add_node, many_nodes
from tests.pretended_gpus import A100
from tests.promises.test_rough_machines import with_read_only

AGENTS = all_agents()
LEARNING_AGENTS = [agent for agent in AGENTS if not agent.is_search]


def finding(check, **request):
    """The examination goes no further than the check."""
    return next(each for each in examine(Request(device="cpu", **request)) if each.check == check)


def first_on_path(folder):
    """Keep the rest of `PYTHONPATH`, which may be how the code under test is found."""
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def lines(output):
    found = re.findall(r"^(pass|fail|not tried) +(\S+) +(.*)", output, re.MULTILINE)
    return {check: (status, detail) for status, check, detail in found}


@pytest.mark.long
def test_it_passes_here_without_ray_and_leaves_nothing(tmp_path, redis_server):
    (tmp_path / "ray.py").write_text("raise ImportError('Ray is not installed')")
    options = "--device", "cpu", "--learners", 2, "--out", "new/run", "--redis", redis_server.url, "--json"
    environment = os.environ | {"PYTHONPATH": first_on_path(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
    process = start("doctor", *options, cwd=tmp_path, env=environment)
    output = process.communicate()[0]
    assert process.returncode == 0 and redis_server.password not in output, output
    report = json.loads(output[output.index("{\n") :])
    untried = {each["check"] for each in report["checks"] if each["status"] != "pass"}
    assert report["ok"] and untried - {"bf16"} == {"ray", "gpu", "versions", "graph"}
    assert len(report["checks"]) == 9 + len(AGENTS)
    assert os.listdir(tmp_path) == ["ray.py"] and redis_server.client.keys() == []  # noqa: PTH208


def test_every_learner_bonus_network_and_switch_is_tried():
    configs = [training_checks._tiny_config(agent, "cpu") for agent in AGENTS]

    def tried(key):
        return {config[key] for config in configs if key in config}

    assert tried("algo") == set(algorithms()) and tried("bonus.name") == {"none", *BUILT_IN_BONUSES}
    assert tried("network") == set(NETWORKS) and tried("rnn") == {"none", "lstm", "gru"}
    assert tried("ppo.popart") == tried("rainbow.noisy") == tried("normalize_observations") == {False, True}
    assert tried("precision") == {"auto"} and len(set(map(str, AGENTS))) == len(AGENTS)


def test_an_absent_gpu_a_dead_redis_and_a_read_only_folder_each_fail_with_what_to_do(tmp_path, redis_server):
    redis_server.kill()
    options = "--device", "cuda", "--redis", redis_server.url, "--out", tmp_path / "run"
    result = with_read_only([tmp_path], *COMMAND, "doctor", *options)
    found = lines(result.stdout)
    assert result.returncode == 1 and result.stderr == "error: 3 of the doctor's checks failed: gpu, folder, redis\n"
    assert "this machine has none. Use --device cpu" in found["gpu"][1] and found["ppo"][0] == "not tried"
    assert "Read-only file system. Choose another --out" in found["folder"][1]
    assert "Connection refused" in found["redis"][1] and redis_server.password not in result.stdout


def test_a_redis_that_evicts_fails(redis_server):
    redis_server.client.config_set("maxmemory", "1gb")
    assert finding("redis", redis=redis_server.url).status == "pass"
    redis_server.client.config_set("maxmemory-policy", "allkeys-lru")
    assert "it must be noeviction" in finding("redis", redis=redis_server.url).detail


@pytest.mark.parametrize("scheme", SERVERS)
def test_a_bucket_must_exist_and_take_writes_and_is_left_as_it_was(scheme):
    with SERVERS[scheme]() as server:
        out = Folder(f"{scheme}://runs/doctor")
        out.write("mine.txt", b"")
        assert finding("folder", out=out).status == "pass"
        assert out._files.entries("") == ["mine.txt"]
        assert "there is no bucket" in finding("folder", out=Folder(f"{scheme}://absent/run")).detail
        server.denied = ("PUT", "POST")
        assert finding("folder", out=out).status == "fail"


@pytest.mark.long
def test_a_node_with_another_torch_and_one_with_no_right_to_the_bucket_fail(tmp_path):
    (other := tmp_path / "torch-2.11.7.dist-info").mkdir()
    (other / "METADATA").write_text("Metadata-Version: 2.1\nName: torch\nVersion: 2.11.7\n")
    with (
        SERVERS["s3"]() as server,
        SERVERS["s3"]() as closed,
        many_nodes({"AWS_ENDPOINT_URL_S3": server.endpoint}) as ray,
    ):
        closed.denied = ("GET", "HEAD", "PUT")
        environment = {"PYTHONPATH": first_on_path(tmp_path), "AWS_ENDPOINT_URL_S3": closed.endpoint}
        add_node(ray, num_cpus=1, env_vars=environment)
        process = start("doctor", "--device", "cuda", "--out", "s3://runs/study", "--address", ray.address)
        output = process.communicate()[0]
    found = lines(output)
    assert process.returncode == 1 and "Traceback" not in output, output
    assert found["ray"][0] == found["nodes"][0] == "pass" and "no node is coming" in found["gpu"][1]
    assert found["versions"][1].startswith("on 127.0.0.1: torch is 2.11.7, and the driver has 2.")
    assert found["folder"][0] == "fail" and found["folder"][1].startswith("on 127.0.0.1: cannot reach s3://runs")


def test_a_ray_that_is_not_there_fails_at_once():
    found = finding("ray", address="127.0.0.1:1", on_ray=True)
    assert found.status == "fail" and "cannot join the Ray at 127.0.0.1:1" in found.detail


@pytest.mark.parametrize("flag", ["--device=metal", "--learners=0", "--redis=http://:secret@host", "--out=ftp://a/b"])
def test_a_bad_flag_is_refused(flag):
    result = invoke("doctor", flag)
    assert (result.exit_code, result.stdout) == (2, "") and "secret" not in result.stderr


@pytest.mark.parametrize(
    ("call", "cause"), [((signal.raise_signal, signal.SIGKILL), "ended by SIGKILL"), ((time.sleep, 60), "no answer")]
)
def test_a_check_that_crashes_or_hangs_is_a_failure(monkeypatch, call, cause):
    process = LocalCheckProcess()
    assert process.ask(os.getpid) != os.getpid()
    monkeypatch.setattr("oppo_dist.runtimes.check_process.CHECK_SECONDS", 1 if "answer" in cause else 60)
    with pytest.raises(CheckFailed, match=cause):
        process.ask(*call)
    with pytest.raises(CheckSkipped):
        process.ask(os.getpid)


@pytest.fixture
def card(monkeypatch):
    """A card with bf16 that is the CPU with other rounding. Its `hardware` is that of the last learner built."""
    card, hardware_of, learner_of = SimpleNamespace(hardware=None), Job.hardware, Job.learner

    def hardware(job, device, threads=1):
        own = hardware_of(job, device, threads)
        return own if device == "cpu" else replace(own, device=torch.device("cpu"), threads=2, cpu_kernels=False)

    def learner(job, *arguments):
        card.hardware = hardware_of(job, job.placement.device)
        return learner_of(job, *arguments)

    monkeypatch.setattr(gpus, "count", lambda: 1)
    monkeypatch.setattr(gpus, "try_gpu", lambda: gpus.Gpu(**A100))
    monkeypatch.setattr(Job, "hardware", hardware)
    monkeypatch.setattr(Job, "learner", learner)
    return card


@pytest.mark.parametrize(
    "agent",
    [LEARNING_AGENTS[0], *(pytest.param(each, marks=pytest.mark.long) for each in LEARNING_AGENTS[1:])],
    ids=str,
)
def test_a_device_that_only_rounds_differently_passes(card, agent):
    seen = training_checks.check_agent(agent, "cuda").seen
    errors = {precision: float(error) / 100 for error, precision in re.findall(r"([\d.]+)% in (\w+)", seen)}
    assert ("bf16" in errors) == (agent.modality == "images")
    assert errors["fp32"] < training_checks.UPDATE_TOLERANCES["fp32"] / 10
    assert errors.get("bf16", 0) < training_checks.UPDATE_TOLERANCES["bf16"] / 2


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_device_whose_optimiser_mixes_up_elements_in_one_precision_fails(monkeypatch, card, precision):
    step = Adam.step

    def mixing_step(optimizer):
        if card.hardware.device.type == "cuda" and card.hardware.bf16 == (precision == "bf16"):
            for each in optimizer.parameters:
                each.grad.copy_(each.grad.flip(0))
        step(optimizer)

    monkeypatch.setattr(Adam, "step", mixing_step)
    with pytest.raises(CheckFailed, match=f"in {precision}.* the CPU"):
        training_checks.check_agent(TrialAgent("ppo"), "cuda")


class InThisProcess(CheckProcess):
    def __init__(self, _gpu=None):
        self._answer = None

    def _send(self, function, args):
        self._answer = result_or_error(function, args)

    def _receive(self, _seconds):
        return self._answer

    def _kill(self):
        pass


@pytest.mark.parametrize("bonus", ["icm", pytest.param("pixelcnn", marks=pytest.mark.long)])
def test_an_online_bonuss_failed_capture_is_reported(monkeypatch, card, bonus):
    build = OnlineScorer.__init__

    def refuse(_step):
        raise RuntimeError("operation not permitted when stream is capturing")

    def with_capture(scorer, *arguments):
        build(scorer, *arguments)
        scorer.capture = refuse

    monkeypatch.setattr(OnlineScorer, "__init__", with_capture)
    monkeypatch.setattr(examination, "LocalCheckProcess", InThisProcess)
    agent = TrialAgent("ppo", bonus, as_online=bonus == "icm", choices=(("precision", "fp32"),))
    findings = examine(Request(device="cuda", agents=(agent,), may_use_bf16=False))
    trained, graph = islice(dropwhile(lambda each: each.check != str(agent), findings), 2)
    assert (trained.status, graph.check, graph.status) == ("pass", "graph", "fail")
    assert graph.detail == f"{agent}: in fp32, operation not permitted when stream is capturing"


def test_a_resume_that_loses_the_optimiser_fails(monkeypatch):
    restore = LearnerHost.restore
    monkeypatch.setattr(LearnerHost, "restore", lambda learner, weights, _: restore(learner, weights, learner.state()))
    with pytest.raises(CheckFailed, match="ends unlike"):
        training_checks.check_resume(TrialAgent("ppo"), "cpu")


def test_before_work_only_what_it_needs_is_checked(tmp_path):
    tile = Config(env="bandit_tile", bonus="examples/simhash.py:SimHash", runtime="inline", precision="fp32")
    on_gpu = Config(preset="rainbow-1b", device="cuda", precision="fp32").replace(runtime="inline")
    study = request_before([tile, on_gpu], Folder(tmp_path), "auto", is_study=True)
    assert study.device == "cuda"
    assert list(map(str, study.agents)) == ["oppo+count,vectors,fp32", "rainbow+online-rnd,fp32"]
    special = Config(env="Pong", algo="ppo", network="impala", rnn="gru", **{"ppo.popart": True})
    (agent,) = request_before([special], Folder(tmp_path), None, is_study=False).agents
    assert str(agent) == "ppo,impala,gru,popart"
    assert study.nodes_write and study.needs_cpus and not study.may_use_bf16
    assert not request_before([on_gpu], Folder(tmp_path), "auto", is_study=True).needs_cpus
    run = request_before([Config(env="Pong", learners=2, device="cpu")], Folder(tmp_path), None, is_study=False)
    assert (run.device, run.learners, run.nodes_write, run.on_ray) == ("cpu", 2, False, False)


def test_a_failed_check_stops_a_job_before_it_trains(tmp_path, redis_server, monkeypatch):
    monkeypatch.setenv("OPPO_DIST_DOCTOR", "1")
    for name, value in (("maxmemory", "1gb"), ("maxmemory-policy", "allkeys-lru")):
        redis_server.client.config_set(name, value)
    command = "train", "--env", "bandit_tile", "--algo", "ppo", "--frames", 1, "--runtime", "inline"
    command += "--set", "precision=fp32", "--redis", redis_server.url, "--out", tmp_path / "run"
    result = invoke(*command)
    assert result.exit_code == 1 and "checks failed: redis; nothing was trained" in result.stderr
    assert lines(result.stdout)["resume"][0] == "pass" and not (tmp_path / "run").exists()
    assert invoke(*command, "--no-doctor").exit_code == 0
    assert lines(invoke(*command).stdout) == {}  # There is nothing left to train.
