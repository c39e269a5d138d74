"""Which runs of a study share a task, what the tasks are called, and where their runs go."""

import json
import random
from dataclasses import replace

import pytest

from oppo_dist.api.config import Config
from oppo_dist.config.task import is_task_key, task_of, task_titles
from oppo_dist.errors import InputError
from oppo_dist.store.folder import Folder
from oppo_dist.store.study_index import read_index, study_yaml, write_index
from oppo_dist.study.planning.expansion import plan_study
from oppo_dist.study.planning.folders import in_stored_folders
from oppo_dist.study.reading.definition import read_definition
from tests.command_line import invoke

CODE = """\
import gymnasium


class Dim(gymnasium.Wrapper):
    def __init__(self, env, mode: str = "off"):
        super().__init__(env)


class Loud(gymnasium.Wrapper):
    pass


def served(server: str = "", level=0):
    return gymnasium.make("CartPole-v1")
"""
REST = "\nseeds: 1\nframes: 10k\n"
PPO = REST + "methods: {ppo: {algo: ppo}}\n"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "own.py").write_text(CODE)

    def write(text):
        (tmp_path / "study.yaml").write_text(text)
        return tmp_path / "study.yaml"

    return write


@pytest.fixture
def plan(file):
    return lambda text, **overrides: plan_study(read_definition(str(file(text)), **overrides))


def task(**settings):
    return task_of(Config(algo="ppo", **settings).resolved.settings)


def cells(study):
    return [(study.index.title(run), run.method) for run in study.index.runs]


def wrappers(run):
    names = [name if isinstance(name, str) else next(iter(name)) for name in run.config["env_wrappers"]]
    return [name.rpartition(":")[2] for name in names]


def test_a_task_is_the_same_however_it_is_spelled_and_whoever_plays_it():
    assert task(env="Deep Sea") == task(env="deep_sea", env_kwargs={"size": 10}, lr=0.5, bonus="count", seed=3)
    assert task(env="FrozenLake-v1") == task(env="FrozenLake-v1", env_kwargs={"is_slippery": True})
    assert task(env="bandit_tile") == task(env="bandit_tile", tile={"max_steps": "1e2"})
    assert task(env="deep_sea") != task(env="deep_sea", env_kwargs={"size": 11})


def test_a_files_text_is_part_of_the_task_and_its_place_is_not(tmp_path):
    for name, text in (("a.py", CODE), ("b.py", CODE), ("c.py", CODE + "# Edited.\n")):
        (tmp_path / name).write_text(text)
    first, moved, edited = (task(env="deep_sea", env_wrappers=[f"{tmp_path}/{name}.py:Loud"]) for name in "abc")
    assert first == moved != edited
    assert list(task_titles([first, moved, edited]).values()) == ["deep_sea (version 1)", "deep_sea (version 2)"]


def test_entries_make_tasks_whose_titles_show_what_tells_them_apart(plan):
    study = plan(
        """\
envs:
  - CartPole-v1
  - {env: deep_sea, env_kwargs: {mapping_seed: 1}, grid: {env_kwargs.size: [10, 20]}}
  - {name: Loud pole, env: CartPole-v1, env_wrappers: [own.py:Loud], frames: 20k}
  - {env: CartPole-v1, env_wrappers: [{own.py:Dim: {mode: on}}]}"""
        + PPO
    )
    assert [(study.index.title(run), run.frames) for run in study.index.runs] == [
        ("CartPole-v1", 10_000),
        ("deep_sea size=10", 10_000),
        ("deep_sea size=20", 10_000),
        ("Loud pole", 20_000),
        ("CartPole-v1 + Dim(mode=on)", 10_000),
    ]
    assert [run.config["env_kwargs.size"] for run in study.runs[1:3]] == [10, 20]
    assert not any(run.grid for run in study.index.runs)


@pytest.mark.parametrize(
    "text",
    [
        "envs: [{env: deep_sea, grid: {env_kwargs.size: [10, 20]}}]" + PPO,
        "envs: [{env: deep_sea, env_kwargs.size: 10}, {env: deep_sea, env_kwargs: {size: 20}}, deep_sea]" + PPO,
        "envs: deep_sea\ngrid: {env_kwargs.size: [10, 20]}" + PPO,
        "envs: deep_sea" + REST + "methods: {ppo: {algo: ppo, grid: {env_kwargs.size: [10, 20]}}}",
    ],
)
def test_a_tasks_key_gives_the_same_tasks_and_folders_wherever_it_stands(plan, text):
    study = plan(text)
    assert cells(study) == [("deep_sea size=10", "ppo"), ("deep_sea size=20", "ppo")]
    assert [run.path for run in study.index.runs] == [f"deep_sea/ppo/env_kwargs.size={n}/seed-0" for n in (10, 20)]


def test_a_method_that_sets_a_tasks_key_or_whose_preset_does_plays_another_task(plan):
    study = plan("envs: deep_sea\nbase: {env_kwargs.size: 5}" + REST + "methods: {a: {}, b: {env_kwargs.size: 6}}")
    assert cells(study) == [("deep_sea size=5", "a"), ("deep_sea size=6", "b")]
    study = plan("envs: pong\nseeds: 1\nframes: 1M\nmethods: [ppo-atari, rnd-atari]")
    assert cells(study) == [("pong protocol=dopamine", "ppo-atari"), ("pong protocol=rnd", "rnd-atari")]


def test_a_methods_wrapper_is_added_on_every_task_and_makes_none(plan):
    study = plan(
        "envs: [deep_sea, {env: CartPole-v1, env_wrappers: own.py:Loud}]\nbase: {env_wrappers: own.py:Dim}"
        + REST
        + "methods: {plain: {}, own: {env_wrappers: FlattenObservation},"
        "  repeats: {env_wrappers: [own.py:Dim, FlattenObservation]}}"
    )
    assert len(study.index.tasks) == 2
    own = ["Dim", "FlattenObservation"]
    assert [wrappers(run) for run in study.runs] == [["Dim"], own, own, ["Loud", "Dim"], ["Loud", *own], ["Loud", *own]]


def test_a_wrapper_that_a_task_cannot_take_is_refused_and_never_skipped(file):
    text = (
        "envs: [bandit_tile, CartPole-v1]"
        + REST
        + "base: {algo: ppo}\nmethods: {a: {}, b: {env_wrappers: own.py:Loud}}"
    )
    result = invoke("study", file(text), "--dry-run")
    assert result.exit_code == 2
    assert "method b: on bandit_tile: env_wrappers" in result.stderr


def test_a_dry_run_lists_each_setting_that_it_skips(file):
    text = "envs: [deep_sea, bandit_tile]\nbase: {algo: ppo, env_kwargs.size: 4, bonus.beta: 2}" + REST
    result = invoke("study", file(text + "methods: {plain: {}, counts: {bonus: count}}"), "--dry-run")
    assert sorted(line.partition(", because")[0] for line in result.stdout.splitlines() if "skipped" in line) == [
        "skipped: bonus.beta, for plain on every task",
        "skipped: env_kwargs.size, for counts on bandit_tile",
        "skipped: env_kwargs.size, for plain on bandit_tile",
    ]


@pytest.mark.parametrize(
    ("envs", "message"),
    [
        ("[{name: Deep}]", "has no env"),
        ("[{deep_sea: {env_kwargs.size: 4}}]", "has no env"),
        ("[{env: deep_sea, lr: 0.1}]", "lr is no key of a task"),
        ("[{env: deep_sea, grid: {lr: [0.1]}}]", "lr is no key of a task"),
        ("[{env: deep_sea, size: 4}]", "written env_kwargs.size"),
        ("[{env: deep_sea, atari.sticky: 0}]", "atari.sticky would be ignored"),
        ("[{env: deep_sea, env_kwargs.size: 4, grid: {env_kwargs.size: [5]}}]", "both set and swept"),
        ("[{env: deep_sea, grid: {env_kwargs.size: [10, 1e1]}}]", "the same value twice"),
        ("[{name: All, env: oppo-six}]", "given to 6 environments"),
        ("[{name: A, env: deep_sea}, {name: a, env: bandit_tile}]", "the name A is given twice"),
        ("[{name: A, env: deep_sea}, {name: B, env: deep_sea, env_kwargs.size: 10}]", "as A and as B"),
        ("[deep_sea, {env: deep_sea, frames: 5k}]", "with 10,000 and with 5,000 frames"),
        ("[deep_sea, {name: deep_sea, env: bandit_tile}]", "would share the folder"),
        ("[{name: Study.json, env: deep_sea}]", "one of the study's own files"),
        ("[{name: Sea, env: deep_sea}]\ntuned_on: See", "named tasks are Sea"),
        ("[deep_sea]\ntuned_on: deep_sea size=11", "no task is called deep_sea size=11"),
    ],
)
def test_a_bad_entry_is_refused_with_its_cause(plan, envs, message):
    with pytest.raises(InputError, match=message):
        plan(f"envs: {envs}{PPO}")


SIZES = "envs: [{name: Tiny, env: deep_sea, env_kwargs.size: 3}, {env: deep_sea, grid: {env_kwargs.size: [4, 5]}}]\n"


@pytest.mark.parametrize(
    ("tuned_on", "marked"),
    [
        ("tiny", [True, False, False]),
        ("deep_sea size=5", [False, False, True]),
        ("{env: deep_sea, env_kwargs.size: 4}", [False, True, False]),
        ("[deep_sea, pong]", [True, True, True]),
    ],
)
def test_tuned_on_marks_tasks_by_name_title_entry_or_environment(plan, tuned_on, marked):
    assert [each.is_tuned_on for each in plan(f"{SIZES}tuned_on: {tuned_on}{PPO}").index.tasks] == marked


def test_frames_and_the_flags_know_a_task_by_its_name(plan):
    text = SIZES + "tuned_on: Tiny" + PPO.replace("10k", "{deep_sea: 9k, Tiny: 5k}")
    assert [run.frames for run in plan(text).index.runs] == [5_000, 9_000, 9_000]
    assert cells(plan(text, flags={"envs": "tiny"})) == [("Tiny", "ppo")]
    chosen = plan(text, flags={"envs": "Deep Sea", "frames": "1k"})
    assert [(run.config["env_kwargs.size"], run.entry.frames) for run in chosen.runs] == [(4, 1_000), (5, 1_000)]


def test_withheld_values_are_in_no_title_or_folder_and_keep_their_folders_as_the_study_grows(plan, tmp_path):
    def study(*passwords):
        servers = json.dumps([f"https://me:{password}@example.com" for password in passwords])
        return plan(f"envs: [{{env: own.py:served, grid: {{env_kwargs.server: {servers}}}}}]{PPO}")

    first = study("hunter1", "hunter2")
    write_index(Folder(tmp_path / "out"), first.index)
    shown = [*first.index.titles.values(), *(run.path for run in first.index.runs)]
    assert len(set(shown)) == 4
    assert "hunter" not in " ".join(
        [*shown, *(invoke("status", tmp_path / "out", *x).stdout for x in ([], ["--json"]))]
    )

    grown = in_stored_folders(study("hunter0", "hunter2", "hunter1"), first.index)
    paths = [run.path for run in grown.index.runs]
    assert paths[:0:-1] == [run.path for run in first.index.runs]
    assert len(set(paths)) == 3


@pytest.mark.parametrize("seed", range(12))
def test_in_any_study_runs_share_a_task_just_if_they_play_alike(plan, tmp_path, seed):
    rng = random.Random(seed)
    options = {"env_kwargs.size": [3, 4, 10], "env_kwargs.mapping_seed": [1, 42], "env_wrappers": ["own.py:Loud", None]}

    def some_keys(**settings):
        grid = {}
        for key in rng.sample(sorted(options), rng.randint(0, 2)):
            if rng.random() < 0.5:
                settings[key] = rng.choice(options[key])
            else:
                grid[key] = rng.sample(options[key], 2)
        return settings, grid

    def with_grid(settings, grid):
        return settings | {"grid": grid}

    base, grid = some_keys(algo="ppo")
    methods = {label: with_grid(*some_keys()) for label in "ab"}
    methods["a"]["grid"]["lr"] = [0.1, 0.2]
    document = {"envs": [with_grid(*some_keys(env="deep_sea"))], "base": base, "grid": grid, "methods": methods}
    study = plan(json.dumps(document | {"seeds": 1, "frames": 1000}))

    played = {}
    for run in study.runs:
        settings = run.template.resolved.settings
        size, mapping = settings.get("env_kwargs.size", 10), settings.get("env_kwargs.mapping_seed", 42)
        played[run.entry.path] = size, mapping, len(settings["env_wrappers"]) - run.entry.own_wrappers
        assert not any(map(is_task_key, run.entry.grid))
        assert task_of(settings, run.entry.own_wrappers) == study.index.task_of(run.entry)
    pairs = {(played[run.path], study.index.title(run)) for run in study.index.runs}
    assert len(pairs) == len(set(played.values())) == len({title for _, title in pairs})

    write_index(Folder(tmp_path / "out"), study.index)
    index = read_index(Folder(tmp_path / "out"))
    again = plan(study_yaml(replace(index, tuned_on=index.envs)))
    assert (again.index.runs, again.index.titles) == (index.runs, index.titles)
    assert [run.template.resolved.experiment for run in again.runs] == [
        run.template.resolved.experiment for run in study.runs
    ]
