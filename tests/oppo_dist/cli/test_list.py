"""`oppo-dist list` names all that a run can be given, and its defaults are those that a run gets."""

import re
import sys

import pytest

from oppo_actors.bonuses.registry import BUILT_IN_BONUSES
from oppo_actors.envs.registry import canonical_name
from oppo_dist import Config
from oppo_dist.cli.listing import parts
from oppo_dist.cli.listing.sections import Entry, Section, matching, section_lines
from oppo_dist.config.explanations import WORDED_DEFAULTS, spelled
from oppo_dist.config.keys import setting_fields
from oppo_dist.config.presets import PRESETS
from oppo_dist.study.reading.definition import preset_names
from oppo_learners.encoders.registry import NETWORKS
from oppo_learners.registry import built_in_algorithms
from tests.command_line import invoke


def listed(*arguments):
    """The text of each listed name. Into a pipe, an entry is one indented line."""
    result = invoke("list", *arguments)
    assert result.exit_code == 0, result.stderr
    return dict(re.findall(r"^  (\S+) *(.*)$", result.stdout, re.MULTILINE))


@pytest.mark.parametrize(
    ("topic", "names"),
    [
        ("learners", list(built_in_algorithms())),
        ("bonuses", BUILT_IN_BONUSES),
        ("networks", NETWORKS),
        ("presets", [*PRESETS, *preset_names()]),
        ("settings", [*setting_fields(), "env_kwargs.NAME", "bonus.ridge"]),
    ],
)
def test_every_part_is_listed_with_a_text(topic, names):
    texts = listed(topic)
    assert [name for name in names if not texts.get(name)] == []


def test_every_listed_environment_is_a_name_that_train_takes():
    names = list(listed("environments"))
    assert [canonical_name(name) for name in names] == names
    of_each_suite = "pong", "bandit_tile", "deep_sea", "crafter", "MinAtar/Breakout-v1", "MiniGrid-MultiRoom-N7-S4-v0"
    assert {*of_each_suite, "Hopper-v5", "PointMaze_UMaze-v3", "CartPole-v1"} <= set(names)
    assert "Hopper-v2" not in names  # It is registered, but cannot be made.


def test_a_suite_that_is_not_installed_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "minigrid", None)
    assert "pip install 'oppo-dist[minigrid]'" in invoke("list", "environments", "babyai").stdout


@pytest.mark.parametrize("run", [{}, {"algo": "rainbow", "env": "CartPole-v1", "bonus": "ngu"}])
def test_the_defaults_are_those_of_the_run_that_the_flags_name(run):
    flags = [word for key, value in run.items() for word in (f"--{key}", value)]
    settings = Config(**{"env": "MontezumaRevenge"} | run).resolved.settings
    texts = listed("settings", *flags) | (listed("settings", run["bonus"], *flags) if run else {})
    given = {"algo", "bonus.name"} if run else set()
    for key in settings.keys() - WORDED_DEFAULTS.keys() - given:
        assert texts[key].endswith(f"Default: {spelled(settings[key])}."), key


def test_a_key_without_effect_has_the_default_of_a_run_in_which_it_has_one():
    texts = listed("settings")
    with_ppo = Config(env="MontezumaRevenge", algo="ppo", bonus="rnd")
    assert texts["bonus.root"].endswith(f"Default: {spelled(with_ppo['bonus.root'])} (for ppo).")
    assert texts["bonus.beta"].endswith(f"Default: {spelled(with_ppo['bonus.beta'])} (for ppo).")
    assert texts["rainbow.replay_capacity"].endswith("Default: 1M.")  # Dopamine's, on Atari.
    assert texts["rnn_width"].endswith(f"Default: {with_ppo.replace(rnn='gru')['rnn_width']}.")


@pytest.mark.parametrize(
    ("words", "names"),
    [
        (["lr"], ["lr"]),  # And not "already".
        (["LEARNING_RATE"], ["lr"]),
        (["NumEnvs"], ["num_envs"]),
        (["experiment", "played"], ["num_envs"]),
        (["experiment"], ["lr", "num_envs"]),
        (["rate", "played"], []),
    ],
)
def test_words_are_found_in_names_texts_and_titles(words, names):
    entries = [Entry("lr", "The learning rate."), Entry("num_envs", "Those already played.")]
    found = matching([Section("The experiment", entries)], words)
    assert [entry.name for section in found for entry in section.entries] == names


def test_a_terminal_gets_lines_that_fit_and_lose_no_word():
    long_name = Section("Long", [Entry("bootstrapped_dqn.target_every_steps", "Steps between two copies. " * 5)])
    for section in (*parts.learners(), *parts.environments(), *parts.presets()[:1], long_name):
        lines = section_lines(section, width=60)
        assert max(map(len, lines)) <= 60
        assert re.findall(r"[^\s,]+", " ".join(lines)) == re.findall(r"[^\s,]+", " ".join(section_lines(section, None)))


def test_with_no_topic_it_lists_the_topics():
    assert list(listed()) == ["learners", "bonuses", "networks", "environments", "presets", "settings"]


@pytest.mark.parametrize("typed", ["algos", "Learner"])
def test_a_topic_has_other_spellings(typed):
    assert listed(typed) == listed("learners")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("agents", "no list of 'agents'; choose one of learners, bonuses"),
        ("learners rainbwo", "none of the learners matches 'rainbwo'; the nearest is rainbow"),
        ("presets --algo ppo", "do not apply to presets"),
        ("settings --env Pnog", "unknown environment"),
    ],
)
def test_a_mistake_is_refused(arguments, message):
    result = invoke("list", *arguments.split())
    assert result.exit_code == 2 and message in result.stderr
