import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import oppo_dist
from oppo_actors.devices import PLAIN_CPU
from oppo_dist import Config, load_run, train
from oppo_dist.api.policy import loaded_policy
from oppo_dist.evaluation.agent import open_agent
from oppo_dist.export.checking import largest_differences, played_inputs
from oppo_dist.export.destination import check_destination
from oppo_dist.export.tracing import NotExportable
from oppo_dist.store.folder import Folder
from oppo_learners.ppo.graph import SampledGraph
from tests.bucket_servers import s3_server
from tests.command_line import COMMAND, invoke
from tests.manual import python_examples
from tests.oppo_dist.export.caller import Caller
from tests.oppo_dist.export.exports import PPO, assert_plays_like_the_product, exported, refusal, trained
from tests.oppo_dist.export.made_envs import SHOWING

CART_POLE = PPO | {"env": "CartPole-v1", "normalize_observations": True, "ppo.popart": True, "keep_at": [32]}
NETWORK = """\
import torch
from oppo_dist import Encoder

class Own(Encoder):
    def __init__(self, env):
        super().__init__(env)
        self.env, self.layer = env, torch.nn.Linear(5, 4)

    def forward(self, observations):
        x = self.layer(observations / 50)
        return {}
"""


def contents(folder):
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*")}


def with_network(folder, result):
    (folder / "mine.py").write_text(NETWORK.format(result))
    return trained(folder, PPO | {"env": SHOWING, "network": f"{folder}/mine.py:Own"})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("trained"), CART_POLE)


@pytest.fixture(scope="module")
def file(run, tmp_path_factory):
    before, file = contents(run), tmp_path_factory.mktemp("exported") / "new" / "policy.onnx"
    result = invoke("export", run, file)
    assert (result.exit_code, result.stderr) == (0, "") and result.stdout.startswith(onnx.load(file).doc_string)
    assert contents(run) == before and list(file.parent.iterdir()) == [file]
    return file


def test_ppo_gives_the_products_probabilities_over_an_episode(run, file):
    assert_plays_like_the_product(run, file)


def test_a_batch_gives_what_its_rows_do(file):
    session, batch = Caller(file).session, np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
    whole = session.run(["logits"], {"observations": batch})[0]
    rows = [session.run(["logits"], {"observations": row[None]})[0][0] for row in batch]
    np.testing.assert_allclose(whole, rows, atol=1e-6)


def test_the_manuals_example_plays_an_episode(file, monkeypatch, capsys):
    monkeypatch.chdir(file.parent)
    exec(*python_examples("guides/export.md"), {})
    assert float(capsys.readouterr().out) >= 8  # No pole falls sooner.


def test_the_file_names_its_run_and_no_path(run, file):
    about, stored = Caller(file).about["run"], load_run(run)
    assert (about["weights_sha256"], about["frames"]) == (stored.summary["weights_sha256"], 64)
    assert about["experiment"]["ppo"] == stored.config["ppo"] and "runtime" not in about["experiment"]
    for private in run.parent, file.parent, Path(oppo_dist.__file__).parent, sys.prefix, '.py"', "pkg.torch":
        assert str(private).encode() not in file.read_bytes()


@pytest.mark.long
def test_an_earlier_export_is_replaced_by_the_kept_weights(run, file, tmp_path):
    copy = exported(run, Path(shutil.copy(file, tmp_path)), "--at", 32)
    about = assert_plays_like_the_product(run, copy, at=32).about["run"]
    evaluation = json.loads(invoke("eval", run, "--at", 32, "--episodes", 1, "--json").stdout)
    assert (about["frames"], about["weights_sha256"]) == (32, evaluation["weights_sha256"])
    assert about["weights_sha256"] != Caller(file).about["run"]["weights_sha256"]


def test_the_check_tells_a_file_from_other_weights(run, file):
    agent = open_agent(Folder(run), None, trust=False)
    policy = loaded_policy(agent.experiment, agent.envs.info, agent.weights, PLAIN_CPU, {})
    graph = SampledGraph(policy.network, agent.experiment).requires_grad_(False)
    inputs = played_inputs(policy, graph, agent.envs)
    assert max(largest_differences(file.read_bytes(), graph, inputs).values()) < 1e-5
    policy.network.policy[-1].bias[0] += 0.001
    with pytest.raises(NotExportable, match=r"its probabilities differ from the policy's by 0\.0002"):
        largest_differences(file.read_bytes(), graph, inputs)


def test_a_file_that_export_did_not_write_is_kept(run, file, tmp_path):
    check_destination(file, Folder(run))  # An untouched export may be replaced.
    edited = onnx.load(file)  # It keeps the metadata.
    edited.graph.initializer[0].raw_data = bytes(len(edited.graph.initializer[0].raw_data))
    for data in b"", b"notes", file.read_bytes()[:-1], edited.SerializeToString():
        (other := tmp_path / "other.onnx").write_bytes(data)
        assert "is not a file as export wrote it" in refusal(run, other) and other.read_bytes() == data


def test_bad_places_are_refused(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("folder.onnx").mkdir(), Path("notes").touch(), Path("link").symlink_to(run)
    before = contents(tmp_path), contents(run)
    for file, cause in {
        "policy.pt": "must end in .onnx",
        "s3://runs/policy.onnx": "must be a local path",
        "folder.onnx": "exists",
        "notes/deeper/policy.onnx": "not a folder",
        run / "policy.onnx": "inside the run's folder",
        "link/checkpoints/policy.onnx": "inside the run's folder",
    }.items():
        assert cause in refusal(run, file)
    assert (contents(tmp_path), contents(run)) == before


def test_bad_runs_and_budgets_are_refused(run, tmp_path):
    file = tmp_path / "policy.onnx"
    assert "is not a run" in refusal(tmp_path / "nothing", file)
    assert "is a study; give one of its runs" in refusal(Path(__file__).parents[2] / "stored/study-2", file)
    assert "it kept them at 32" in refusal(run, file, "--at", 48)
    assert "--at: " in refusal(run, file, "--at", "soon")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("module", ["onnx", "onnxruntime", "onnxscript"])
def test_a_missing_extra_gives_the_line_that_installs_it(run, tmp_path, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    assert "pip install 'oppo-dist[onnx]'" in refusal(run, tmp_path / "policy.onnx")


@pytest.mark.long
def test_a_network_that_branches_on_its_input_is_refused_with_its_line(tmp_path):
    run = with_network(tmp_path, "x if x.sum() > 0 else -x")
    message = refusal(run, tmp_path / "policy.onnx", "--trust")
    assert "network.py:Own cannot be exported: it branches on a tensor's values" in message and "(line 11)" in message
    assert not (tmp_path / "policy.onnx").exists()


@pytest.mark.long
@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ("torch.stack([row.tanh() for row in x])", "depends on the batch size"),
        ("x if len(x) < 500 else -x", "depends on the batch size"),
        ("-x if len(x) == 1 else x", "depends on the batch size|differ from the policy's"),
        ("x + torch.randn_like(x)", "draws random numbers"),
        ("x + torch.special.zeta(x.detach().abs() + 2, 2.0)", "zeta"),
        ("x + torch.from_numpy(__import__('numpy').i0(x.detach().numpy()))", "numpy"),
    ],
)
def test_other_networks_that_no_graph_can_stand_for_are_refused(tmp_path, result, cause):
    message = refusal(with_network(tmp_path, result), tmp_path / "policy.onnx", "--trust")
    assert re.search(f"cannot be exported: .*({cause})", message) and not (tmp_path / "policy.onnx").exists()


@pytest.mark.long
def test_an_own_network_needs_trust_and_the_exporter_stays_quiet(tmp_path):
    run = with_network(
        tmp_path, "x.view(len(x), 2, 2).flatten(1) + self.env.split(observations)['observation'][:, :1] / 50"
    )
    command = [*COMMAND, "export", run, file := tmp_path / "policy.onnx"]
    options = {"capture_output": True, "text": True}
    refused = subprocess.run(command, **options)
    assert refused.returncode == 2 and "--trust" in refused.stderr and not file.exists()
    done = subprocess.run([*command, "--trust"], **options)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines()[:-2] == onnx.load(file).doc_string.splitlines()
    assert_plays_like_the_product(run, file)


@pytest.mark.long
def test_the_arguments_of_an_own_environment_are_stated_without_paths_and_passwords(tmp_path):
    shutil.copy(Path(__file__).with_name("made_envs.py"), source := tmp_path / "mine.py")
    source.write_text(source.read_text().partition("gymnasium.register")[0])
    kwargs = {"space": "table", "levels": str(tmp_path), "password": "hunter2", "max_episode_steps": 9}
    run = trained(tmp_path, PPO | {"env": f"{source}:Showing", "env_kwargs": kwargs})
    file = exported(run, tmp_path / "policy.onnx", "--trust")
    assert b"hunter2" not in file.read_bytes() and str(tmp_path).encode() not in file.read_bytes()
    text = onnx.load(file).doc_string
    assert re.search(r"Make env.py:Showing\(levels='<withheld \w+>', password='<withheld \w+>', space='table'\)", text)
    assert "max_episode_steps=9" in text and "0 to 2, plus -1" in text


@pytest.mark.long
def test_a_run_in_a_bucket_gives_the_same_bytes(file, tmp_path):
    with s3_server() as server:
        train(Config(**CART_POLE), "s3://runs/cart-pole")
        server.reset()
        assert exported("s3://runs/cart-pole", tmp_path / "policy.onnx").read_bytes() == file.read_bytes()
        assert {method for method, _ in server.requests} <= {"GET", "HEAD"}


@pytest.mark.long
def test_the_manuals_example_plays_a_recurrent_policy(tmp_path, monkeypatch, capsys):
    exported(trained(tmp_path, CART_POLE | {"rnn": "lstm"}), tmp_path / "policy.onnx")
    test_the_manuals_example_plays_an_episode(tmp_path / "policy.onnx", monkeypatch, capsys)
