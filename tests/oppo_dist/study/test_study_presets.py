import re
from functools import cache

import pytest

from oppo_actors.envs.atari import AtariFactory
from oppo_dist.api.config import Config
from oppo_dist.resources.reservations import GpuNodes, needs_of
from oppo_dist.study.game_sets import GAME_SETS, TAXONOMY, taxonomy_class
from oppo_dist.study.planning.expansion import plan_study
from oppo_dist.study.reading.definition import preset_names, read_definition
from tests.command_line import invoke
from tests.manual import DOCS

M = 1_000_000
# Games, methods or grid points, seeds, and the frames of all runs. Those of oppo-* and taiga-* are the papers'.
SIZES = {
    "minigrid": (2, 5, 3, 15 * 300_000 + 15 * M),
    "deep-sea": (1, 2 * 5 + 3 + 3, 5, 80 * 300_000),
    "sparse-control": (2, 4, 5, 20 * 100_000 + 20 * 250_000),
    "noisy-tv": (1, 2 * 6, 3, 36 * 150_000),
    "levels": (1, 3, 3, 9 * 480_000),
    "crafter": (1, 2, 3, 6 * M),
    "oppo-tile": (1, 4, 10, 40 * M),
    "oppo-atari": (6, 2, 5, 2 * 5 * 4 * (100 + 5 * 50) * M),
    "taiga-montezuma": (1, 6, 5, 30 * 200 * M),
    "taiga-hard-exploration": (6, 6, 5, 180 * 200 * M),
    "taiga-training-set": (5, 6, 5, 150 * 200 * M),
    "taiga-60": (60, 6, 5, 1800 * 200 * M),
    "taiga-second-set": (60, 3, 5, 900 * 200 * M),
    "taiga-1b": (7 + 5 - 1, 6, 5, 330 * 1000 * M),  # Freeway is in both sets.
    "taiga-sweep-cts": (1, 8, 5, 40 * 200 * M),
    "taiga-sweep-pixelcnn": (1, 5 * 5, 5, 125 * 200 * M),
    "taiga-sweep-icm": (1, 6 * 9, 5, 270 * 200 * M),
    "taiga-sweep-rnd": (1, 8 * 6, 5, 240 * 200 * M),
    "taiga-second-sweep-cts": (5, 7, 5, 175 * 200 * M),
    "taiga-second-sweep-rnd": (5, 7, 5, 175 * 200 * M),
}


@cache
def planned(name):
    return plan_study(read_definition(name))


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_has_its_papers_runs_and_frames(name):
    index, (envs, methods, seeds, frames) = planned(name).index, SIZES[name]
    assert (len({run.env for run in index.runs}), len(index.seeds), len(index.runs)) == (
        envs,
        seeds,
        envs * methods * seeds,
    )
    assert sum(run.frames for run in index.runs) == frames


@pytest.mark.parametrize(
    ("sweep", "preset", "winner"),
    [
        ("taiga-sweep-cts", "taiga-cts", {"bonus.beta": 0.0005}),
        ("taiga-sweep-pixelcnn", "taiga-pixelcnn", {"bonus.beta": 0.1, "bonus.c": 1.0}),
        ("taiga-sweep-icm", "taiga-icm", {"bonus.alpha": 0.005, "bonus.beta": 0.005}),
        ("taiga-sweep-rnd", "taiga-rnd", {"bonus.beta": 0.00005, "bonus.lr": 0.0001}),
        ("taiga-second-sweep-cts", "taiga-cts-second-set", {"bonus.beta": 0.0001}),
        ("taiga-second-sweep-rnd", "taiga-rnd-second-set", {"bonus.beta": 0.00005}),
    ],
)
def test_the_point_that_appendix_a_chose_is_the_agent_of_the_other_studies(sweep, preset, winner):
    run = next(run for run in planned(sweep).runs if run.entry.grid == winner)
    assert run.config.resolved.experiment == Config(preset=preset, env=run.entry.env).resolved.experiment


def test_taigas_studies_agree_on_every_run_that_they_share_so_one_folder_serves_all():
    agents = {run.entry.path: run.template.resolved.experiment for run in planned("taiga-60").runs}
    for name in ("taiga-montezuma", "taiga-hard-exploration", "taiga-training-set", "taiga-second-set", "taiga-1b"):
        shared = [run for run in planned(name).runs if run.entry.path in agents]
        assert len(shared) >= 30
        for run in shared:
            assert run.template.resolved.experiment.model_dump(exclude={"env"}) == agents[run.entry.path].model_dump(
                exclude={"env"}
            )


def test_the_sets_hold_real_games_and_table_1_gives_each_one_class():
    assert set().union(*GAME_SETS.values()) <= set(AtariFactory.names())
    assert [len(members) for members in TAXONOMY.values()] == [28, 8, 10, 7]
    assert len(set().union(*TAXONOMY.values())) == 53
    assert sum(taxonomy_class(game) is None for game in GAME_SETS["atari-60"]) == 9
    assert (taxonomy_class("seaquest"), taxonomy_class("qbert")) == ("score-exploit", "dense-reward")


def test_the_command_and_the_manual_name_every_preset_and_set():
    pages = "guides/reproduce-papers.md", "reference/study-files.md"
    manual = "".join((DOCS / page).read_text(encoding="utf-8") for page in pages)
    for text in (invoke("study").stdout, manual):
        assert {*SIZES, *GAME_SETS} <= set(re.findall(r"[\w-]+", text))


def test_runs_share_a_gpu_as_far_as_their_replays_allow(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)  # So the card is taken to have 16 GB.

    def needs(*arguments, **settings):
        found = needs_of(Config(**{"env": "pong", "runtime": "inline"} | settings).resolved, *arguments)
        return found.cpus, found.gpus

    assert needs(True) == (1, 0.25)
    assert needs(True, algo="rainbow") == (1, 1)
    assert needs(True, 3, algo="rainbow") == (1, 0.3333)
    assert needs(True, env="bandit_tile") == needs(True, device="cpu") == needs(False) == (1, 0)
    assert needs(False, device="cuda", learner_threads=2) == (2, 0.5)  # A node that was not asked has 4 cores.
    assert needs(True, runtime="ray", actors=4, learner_threads=1, bonus="cts") == (6, 1)


@pytest.mark.parametrize(
    ("algo", "nodes", "expected"),
    [
        ("ppo", GpuNodes(80 * 10**9, cores=16), (1, 1 / 16, 0)),  # A run for each core.
        ("ppo", GpuNodes(24 * 10**9, cores=16), (2, 1 / 8, 2)),  # The card holds 8, so each gets two actors.
        ("ppo", GpuNodes(80 * 10**9, cores=16, most_runs=2), (8, 1 / 2, 4)),  # There are only 4 groups.
        ("ppo", GpuNodes(80 * 10**9, is_exclusive=True, cores=16), (1, 1, 0)),
        ("rainbow", GpuNodes(40 * 10**9, cores=6), (2, 0.3333, 1)),  # Its learner works while the actor plays.
        ("rainbow", GpuNodes(24 * 10**9, cores=8, are_cores_listed=False), (0, 1 / 2, 2)),
    ],
)
def test_runs_and_their_actors_fill_the_cores_beside_a_gpu(algo, nodes, expected):
    run = Config(env="pong", algo=algo, runtime="inline").resolved
    needs = needs_of(run, True, None, nodes, may_add_actors=True)
    assert (needs.cpus, needs.gpus, needs.inner_actors) == expected
    assert needs_of(run, True, None, nodes).inner_actors == 0


@pytest.mark.parametrize(("size", "is_tuned_on"), [("20", True), ("12", False)])
def test_a_preset_runs_on_the_one_size_that_is_set(size, is_tuned_on):
    index = plan_study(read_definition("deep-sea", {"seeds": 1}, {"env_kwargs.size": size})).index
    (task,) = index.tasks
    assert (task.settings["env_kwargs.size"], task.is_tuned_on, len(index.runs)) == (int(size), is_tuned_on, 6)
