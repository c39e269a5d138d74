"""The CSV files that Stable-Baselines3, TensorBoard and W&B write."""

import json

import pytest

from oppo_dist.errors import InputError
from oppo_dist.report.options import CsvOptions
from oppo_dist.report.sources import find_runs
from tests.command_line import invoke
from tests.oppo_dist.report.made_runs import csv_rows, make_run, plots_of, results_of, tables_of, warnings_of

PROGRESS = (
    "time/fps,rollout/ep_rew_mean,time/total_timesteps,eval/mean_reward\n900,1.5,100,\n,,150,70.0\n800,2.5,200,\n"
)
TENSORBOARD = "Wall time,Step,Value\n1700000000.1,100,1.5\n1700000003.4,200,2.5\n"


def chart(x, columns, rows):
    """A W&B export, in which each column is followed by its extremes. Lines that lack a point are empty there."""
    header = [x, *(name + extreme for name in columns for extreme in ("", "__MIN", "__MAX"))]
    cells = [[at, *(value for value in values for _ in range(3))] for at, *values in rows]
    return "\n".join(",".join(f'"{cell}"' for cell in row) for row in (header, *cells))


def monitor(episodes, env="CartPole-v1", began=1700000000.5):
    """`episodes` are pairs of a score and a length. Each takes a second."""
    rows = "".join(f"{score},{length},{at}.25\r\n" for at, (score, length) in enumerate(episodes, 1))
    return f"#{json.dumps({'t_start': began, 'env_id': env})}\nr,l,t\r\n{rows}"


BY_COUNTER = chart("Step", ["ppo-1 - return"], [(100, 1.5), (200, 2.5)])
TWO_RUNS = chart(
    "global_step",
    ["ppo - 1 - _step", "ppo - 1 - return", "dqn-1 - _step", "dqn-1 - return"],
    [(100, 1, 1.5, "", ""), (150, "", "", 1, 9), (200, 2, 2.5, "", "")],
)


def saved(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return [str(folder / name) for name in files]


def curves(folder, files, **flags):
    options = CsvOptions(**{name: [texts] if isinstance(texts, str) else texts for name, texts in flags.items()})
    runs = find_runs(saved(folder, files), csv_options=options).runs
    return {
        (run.csv.method, run.task.name, run.seed): (run.csv.frames.tolist(), run.csv.scores.tolist()) for run in runs
    }


@pytest.mark.parametrize(
    ("text", "flags", "frames"),
    [
        (PROGRESS, {}, [400, 800]),
        (PROGRESS, {"times": "frames"}, [400, 800]),  # That is for the files that do not say.
        (PROGRESS, {"times": "a.csv=frames"}, [100, 200]),
        (TENSORBOARD, {"times": "steps"}, [400, 800]),
        (TENSORBOARD, {"times": "frames"}, [100, 200]),
        (TENSORBOARD, {"times": "1k steps"}, [400_000, 800_000]),
        (TENSORBOARD.replace("200,2.5", "200,2\n1700000004,200,3"), {"times": "frames"}, [100, 200]),
        (BY_COUNTER, {"times": "Step:steps"}, [400, 800]),
        (BY_COUNTER.replace("Step", "time/total_timesteps"), {}, [400, 800]),
        (monitor([(1.5, 100), (2.5, 100)], env="None"), {"times": "steps"}, [400, 800]),
        (monitor([(1.5, 100), (2.5, 100)], env="ALE/Pong-v5"), {"times": "frames"}, [100, 200]),
        ("frames,score\n100,1.5\n200,2.5", {"times": "steps"}, [100, 200]),
        ("iteration;reward\n1;1,5\n2;2,5", {"times": "iteration:100 steps", "scores": "Reward"}, [400, 800]),
    ],
)
def test_each_kind_of_file_gives_its_scores_against_frames(tmp_path, text, flags, frames):
    assert curves(tmp_path, {"a.csv": text}, methods="PPO", envs="Pong", **flags) == {
        ("PPO", "pong", 0): (frames, [1.5, 2.5])
    }


def test_a_chart_has_a_run_for_each_line_and_none_for_its_counter_or_extremes(tmp_path):
    found = curves(tmp_path, {"a.csv": TWO_RUNS}, envs="Pong", times="frames", methods="ppo*=PPO (lr=1)")
    assert found == {("PPO (lr=1)", "pong", 0): ([100, 200], [1.5, 2.5]), ("dqn-1", "pong", 0): ([150], [9])}


def test_a_charts_runs_may_log_their_scores_under_different_names_and_none_is_dropped(tmp_path):
    files = {"a.csv": TWO_RUNS.replace("dqn-1 - return", "dqn-1 - reward")}
    with pytest.raises(InputError, match="which metric is the score of dqn-1"):
        curves(tmp_path, files, envs="Pong", times="frames", scores="return")
    found = curves(tmp_path, files, envs="Pong", times="frames", scores=["return", "dqn-1=reward"])
    assert [scores for _, scores in found.values()] == [[1.5, 2.5], [9]]


def test_a_line_that_averages_a_group_is_named(tmp_path):
    text = BY_COUNTER.replace('"2.5","2.5","2.5"', '"2.5","0","7"')
    options = CsvOptions(envs=["Pong"], times=["Step:frames"])
    results = results_of(*saved(tmp_path, {"a.csv": text}), csv=options)
    assert results.loaded[0].final_score == 2.5
    assert any("has averaged several runs or points into ppo-1" in warning for warning in warnings_of(results))


def test_files_are_seeds_of_the_method_that_names_them_most_narrowly(tmp_path):
    names = "ppo/10.csv", "ppo/2.csv", "ppo/odd.csv", "b.csv"
    files = {name: PROGRESS.replace("2.5", str(number)) for number, name in enumerate(names)}
    found = curves(tmp_path, files, methods=["odd.csv=Odd", "ppo=PPO", "Other"], envs="Taxi-v3", seeds="b.csv=7")
    finals = {(method, seed): scores[-1] for (method, _, seed), (_, scores) in found.items()}
    assert finals == {("PPO", 0): 1, ("PPO", 1): 0, ("Odd", 0): 2, ("Other", 7): 3}


def test_a_flag_for_all_files_never_overrules_a_files_own_task(tmp_path):
    files = {"a.csv": monitor([(1, 10)], env="Acrobot-v1")}
    assert list(curves(tmp_path, files, methods="a", envs="Taxi-v3")) == [("a", "Acrobot-v1", 0)]
    assert list(curves(tmp_path, files, methods="a", envs="a.csv=Taxi-v3")) == [("a", "Taxi-v3", 0)]


def test_the_monitors_of_one_runs_environments_are_one_run_with_all_of_their_steps(tmp_path):
    files = {"0.monitor.csv": monitor([(1, 10), (3, 30)]), "1.monitor.csv": monitor([(8, 25)])}
    assert curves(tmp_path, files, methods="a") == {("a", "CartPole-v1", 0): ([20, 50, 80], [1, 8, 3])}
    results = results_of(*saved(tmp_path, files), csv=CsvOptions(methods=["a"]), window=80)
    assert results.loaded[0].final_score == ((1 + 3) / 2 + 8) / 2  # Each environment weighs the same.
    with pytest.raises(InputError, match=r"also has 1\.monitor\.csv"):
        curves(tmp_path, {"0.monitor.csv": files["0.monitor.csv"]}, methods="a")
    files["1.monitor.csv"] = monitor([(8, 25)], began=1700000100.0)  # One after the other, they are seeds.
    assert [frames for frames, _ in curves(tmp_path, files, methods="a").values()] == [[10, 40], [25]]


def test_a_monitor_is_scored_as_a_run_with_the_same_episodes_is(tmp_path):
    scores = [at * at % 17 for at in range(100)]
    run = make_run(tmp_path / "run", scores, env="CartPole-v1")
    paths = saved(tmp_path, {"monitor.csv": monitor([(score, 40) for score in scores])})
    results = results_of(run, *paths, csv=CsvOptions(methods=["a"]), time_unit="episodes")
    ours, theirs = results.loaded
    assert (theirs.final_score, theirs.area) == (ours.final_score, ours.area) and ours.final_score != scores[-1]
    first, second = plots_of(results)["curves"].draw().axes[0].lines
    assert first.get_xydata().tolist() == second.get_xydata().tolist()


def test_a_download_of_single_episodes_draws_a_warning_and_can_be_averaged(tmp_path):
    text = "Wall time,Step,Value\n" + "".join(f"{at},{at},{at % 2}\n" for at in range(1, 201))
    paths = saved(tmp_path, {"a.csv": text})
    options = CsvOptions(methods=["a"], envs=["Taxi-v3"], times=["steps"])
    assert any("jump from row to row" in warning for warning in warnings_of(results_of(*paths, csv=options)))
    averaged = results_of(*paths, csv=options._replace(scores=[":episodes"]))
    assert tables_of(averaged)["scores_final"][0]["a (file)"].mean == 0.5
    with pytest.raises(InputError, match="the files do not count theirs"):  # A download may be a sample.
        plots_of(results_of(*paths, csv=options._replace(scores=[":episodes"]), time_unit="episodes"))


NAMED = {"methods": "a", "envs": "Pong"}
REFUSED = [
    ({"a.csv": TENSORBOARD}, {}, "--csv-method.*--csv-env.*what Step counts.*columns are 'Wall time', 'Step', 'Value'"),
    ({"a.csv": TENSORBOARD}, {"methods": "a", "envs": "Taxi-v3"}, "what Step counts"),
    ({"a.csv": TWO_RUNS}, NAMED, "what global_step counts"),
    ({"a.csv": BY_COUNTER}, NAMED | {"times": "steps"}, "W&B's own counter"),
    ({"a.csv": BY_COUNTER}, NAMED | {"times": "Step:steps", "scores": "return__MAX"}, "one of 'return'"),
    ({"a.csv": TWO_RUNS}, NAMED | {"times": "steps", "scores": "_step"}, "one of 'return'"),
    ({"a.csv": TWO_RUNS.replace("1 - _step", "1 - loss")}, NAMED | {"times": "steps"}, "one of 'loss', 'return'"),
    ({"a.csv": PROGRESS.replace("rollout/ep_rew_mean", "loss")}, NAMED, "no column 'rollout/ep_rew_mean'"),
    ({"a.csv": "x,y\n1,2"}, NAMED, "its time: give.*its score.*columns are 'x', 'y'"),
    ({"a.csv": "run,frames,score\na,1,2\nb,2,2"}, NAMED, "its seeds"),
    ({"a.csv": monitor([(1, 10)], env="PongNoFrameskip-v4")}, {"methods": "a"}, "inside the frame skip"),
    ({"a.csv": monitor([(1, 10), (2, 10)]).replace("1.25", "3.25")}, {"methods": "a"}, "not in the order"),
    ({"a.csv": TENSORBOARD + "1700000009,150,3"}, NAMED | {"times": "steps"}, "line 4: Step goes back to 150"),
    ({"a.csv": TENSORBOARD + "Total,300,4"}, NAMED | {"times": "steps"}, "line 4: 'Total' seems to sum up"),
    ({"a.csv": '#{"t_start": 1, "env_id": "a"}\nr,l\n1,2'}, NAMED, "columns are 'r', 'l'"),
    ({"a.csv": PROGRESS, "b.csv": PROGRESS}, NAMED, "copies of one file"),
    ({"a.csv": PROGRESS, "b.csv": TENSORBOARD}, NAMED | {"times": "steps"}, "may be of one run"),
    (
        {"a.csv": monitor([(1, 10)]), "b.csv": monitor([(2, 10)])},
        {"methods": "a"},
        "could be seeds or the environments",
    ),
    ({"a/m.csv": monitor([(1, 10)]), "b/m.csv": monitor([(2, 10)])}, {"methods": "a", "seeds": "0"}, "in one folder"),
    ({"a.csv": TWO_RUNS}, NAMED | {"times": "steps", "seeds": "0"}, "both have a in pong, seed 0"),
    ({"a.csv": PROGRESS}, {"methods": "b.csv=PPO"}, "names none of the files"),
    ({"a.csv": PROGRESS}, {"methods": ["PPO", "DQN"]}, "given twice for all files"),
    ({"a.csv": PROGRESS}, {"methods": ["a*=PPO", "*.csv=DQN"]}, "two values"),
    ({"a.csv": PROGRESS}, {"times": "hours"}, r"give \[COLUMN:\]UNIT"),
    ({"a.csv": PROGRESS}, {"seeds": "-1"}, "give a whole number"),
]


@pytest.mark.parametrize(("files", "flags", "message"), REFUSED, ids=range(len(REFUSED)))
def test_what_would_be_a_guess_is_refused(tmp_path, files, flags, message):
    with pytest.raises(InputError, match=f"(?s){message}"):
        curves(tmp_path, files, **flags)


def test_the_command_takes_the_flags_and_says_how_it_read_the_file(tmp_path):
    flags = [
        "--csv-method",
        "SB3",
        "--csv-env",
        "Pong",
        "--csv-seed",
        "3",
        "--csv-time",
        "steps",
        "--csv-score",
        "value",
    ]
    result = invoke("report", *saved(tmp_path, {"a.csv": TENSORBOARD}), "--out", tmp_path / "out", *flags)
    assert result.exit_code == 0 and "Step counting steps of 4 frames" in result.stderr
    (row,) = csv_rows((tmp_path / "out/tables/runs.csv").read_bytes())
    assert [row[key] for key in ("Method", "Seed", "Frames", "Final score")] == ["SB3 (file)", "3", "800", "2.5"]
