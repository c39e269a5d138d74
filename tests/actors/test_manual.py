"""The pages on learners, bonuses and environments show what the product really has."""

import re
import shlex
from pathlib import Path

import pytest

from oppo_actors.envs.tile_map import DEFAULT_MAP
from oppo_dist import Config, train
from tests.command_line import invoke
from tests.learners.building import Agent
from tests.manual import DOCS, MANUAL, example_with

ROOT = Path(__file__).parents[2]
EXAMPLES = {path.stem: path.read_text() for path in sorted(ROOT.glob("examples/*.py"))}
ONLY_NAMED = "patch_counts", "recurrent_q", "simhash"
# The other pages' commands need files or machines of the reader's, so only their flags are checked.
SELF_CONTAINED = (
    "learners/*.md",
    "bonuses/*.md",
    "tutorials/*.md",
    "**/environments.md",
    "**/own-*.md",
    "**/networks.md",
)
COMMANDS = sorted(
    {
        command
        for pattern in SELF_CONTAINED
        for page in DOCS.glob(pattern)
        for command in re.findall(r"^oppo-dist (train .*)", page.read_text().replace("\\\n", ""), re.MULTILINE)
    }
)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_page_shows_that_very_file(name):
    listing = "" if name in ONLY_NAMED else f":\n\n```python\n{EXAMPLES[name]}```"
    assert f"`examples/{name}.py`{listing}" in MANUAL
    assert EXAMPLES[name].count("\n") < (80 if name in ("dqn", "recurrent_q") else 40)  # Those are whole learners.


def test_the_example_network_learns_the_example_environment(tmp_path):
    parts = {"env": f"{ROOT}/examples/key_room.py:KeyRoom", "network": f"{ROOT}/examples/residual_mlp.py:ResidualMLP"}
    sizes = {"env_kwargs.size": 3, "rollout_steps": 16, "frames": "12k", "runtime": "inline"}
    run = train(Config(algo="ppo", **parts, **sizes), tmp_path)
    assert run.summary["score"] > 0.95 and run.summary["warnings"] == []


def learner_on_the_page(name, folder):
    (folder / "learner.py").write_text(example_with(f"class {name}("))
    return f"{folder}/learner.py:{name}"


def test_the_pages_change_of_rainbow_trains(tmp_path):
    settings = {"env": "CartPole-v1", "rainbow.min_replay_steps": 32}
    (own,) = Agent(algo=learner_on_the_page("SoftTarget", tmp_path), **settings).train(1)
    (built_in,) = Agent(algo="rainbow", **settings).train(1)
    assert own.updates == built_in.updates > 0 and own.metrics["loss"] != built_in.metrics["loss"]


@pytest.mark.parametrize("name", ["PolicyGradient", pytest.param("DQN", marks=pytest.mark.long)])
def test_the_pages_whole_learners_learn(tmp_path, name):
    config = Config(algo=learner_on_the_page(name, tmp_path), env="CartPole-v1", frames="30k", runtime="inline")
    assert train(config, tmp_path / "run").summary["score"] > 60  # Random play scores 22.


def test_the_example_of_arguments_and_wrappers_is_accepted(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "run.yaml").write_text(example_with("key_room.py:KeyRoom", "yaml"))
    assert Config.from_file(tmp_path / "run.yaml").resolved.envs.info.observation_shape == (4, 7, 7)


def test_the_page_shows_the_default_map():
    assert f"```text\n{DEFAULT_MAP}```" in MANUAL


def test_the_tutorials_wrapper_lets_its_bonus_pay_for_the_key(tmp_path):
    file = tmp_path / "carrying.py"
    file.write_text(example_with("class Carrying("))
    parts = {"env_wrappers": [f"{file}:Carrying"], "bonus": f"{file}:FirstPickup"}
    run = train(
        Config(algo="ppo", env="MiniGrid-DoorKey-5x5-v0", **parts, frames=1, runtime="inline"), tmp_path / "run"
    )
    pickups = run.metrics["novelty_mean"][0].as_py() * run.summary["steps"]
    assert 0 < round(pickups) <= run.config["num_envs"] + run.summary["episodes"]  # At most one in an episode.


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_is_accepted(command, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "carrying.py").write_text(example_with("class Carrying("))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "oppo_dist.resources.machine.memory_bytes", lambda *_: 64 * 10**9
    )  # A paper's replay takes 7 GB.
    result = invoke(*shlex.split(command, comments=True), "--dry-run")
    assert result.exit_code == 0, result.stderr


@pytest.mark.parametrize("algo", ["oppo", "rainbow", "bootstrapped_dqn", "ube", "pqn"])
def test_every_metric_of_a_learner_is_explained(algo):
    own = [algo.replace("_", "-"), "ppo"] if algo == "oppo" else [algo.replace("_", "-")]
    pages = [*(DOCS / f"learners/{name}.md" for name in own), *DOCS.glob("bonuses/*.md")]
    rows = [line for page in pages for line in page.read_text().splitlines() if line.startswith("| `")]
    explained = {name for row in rows for name in re.findall(r"`(\w+)`", row.split("|")[1])}
    assert set(Agent(algo=algo, bonus="rnd").train(1)[0].metrics) <= explained


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("policy_gradient.py:PolicyGradient", {}),
        ("recurrent_q.py:RecurrentQ", {}),
        ("recurrent_q.py:RecurrentQ", {"rnn": "lstm"}),
    ],
)
def test_the_whole_learners_keep_to_masks(algo, settings):
    agent = Agent(algo=f"{ROOT}/examples/{algo}", env=f"{ROOT}/tests/masked_envs.py:Ring", **settings)
    assert all(0 < abs(result.metrics["loss"]) < 10 for result in agent.train(2))
    assert any("core" in name for name in agent.learner.weights()) == bool(settings)
