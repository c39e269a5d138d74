"""Other people's results, from CSV files as spreadsheets and pandas save them."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest

from oppo_dist.errors import InputError
from oppo_dist.report.csv_files.text import MAX_BYTES
from oppo_dist.report.sources import find_runs
from oppo_dist.report.warnings import general_warnings
from tests.oppo_dist.report.made_runs import (
    csv_rows,
    make_run,
    make_study,
    results_of,
    tables_of,
    task_named,
    warnings_of,
)

HEADER = "method,env,seed,frames,score\n"
CURVES = {
    ("DQN (file)", "pong", 0): ([1000, 2_000_000], [-20.5, 1250]),
    ("DQN (file)", "pong", 1): ([1000], [0.125]),
}


def saved(folder, text, name="theirs.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def curves_in(*paths):
    runs = find_runs([str(path) for path in paths]).runs
    return {(run.method, run.task.name, run.seed): (run.csv.frames.tolist(), run.csv.scores.tolist()) for run in runs}


def lines(method, env, seeds, rows):
    return "".join(f"{method},{env},{seed},{frames},{score + seed}\n" for seed in seeds for frames, score in rows)


UNTIDY = {
    "clean": HEADER + "DQN,pong,0,1000,-20.5\nDQN,pong,0,2000000,1250\nDQN,pong,1,1000,0.125\n",
    "pandas": ",method,env,seed,frames,score,lr\n0,DQN,ALE/Pong-v5,0.0,1e3,-20.5,1\n"
    "1,DQN,ALE/Pong-v5,0.0,2e+06,1250.0,\n"
    "2,,,,,,\n3,DQN,ALE/Pong-v5,1.0,1000.0,0.125,1\n4,DQN,ALE/Pong-v5,1.0,2e6,NaN,1\n5,DQN,Pong,1,3e6,,1\n",
    "german spreadsheet": '\ufeffsep=;\r\n"Scores, by method, env";;;;\r\n;;;;\r\nMethod;Env;Seed;Frames;SCORE\r\n'
    "DQN;Pong;0;1.000;-20,5\r\n;;;;\r\nDQN;Pong;0;2,00E+06;1.250\r\nDQN;Pong;1;1.000;0,125\r\n",
    "english spreadsheet": '"score","frames","seed","env","method"\r"−20.5","1,000","0","PongNoFrameskip-v0","DQN"\r'
    '"1,250","2,000,000","0","PongNoFrameskip-v0","DQN"\r".125","1,000","1","pong","DQN"',
    "french, with tabs": "method\tenv\tseed\tframes\tscore\nDQN\tPong\t0\t1\u202f000\t-20,5\t\t\n"
    "DQN\tPong\t0\t2\xa0000\xa0000\t1 250\nDQN\tPong\t1\t1 000\t0,125\n",
    "typed": "\n method | env | seed | frames | score\nDQN | \uff30ONG | 1 | 1k | 0.125\n\ndqn | Pong | 0 | 2M | 1250\n"
    "DQN | Pong | 0 | 1_000 | -20.5",
    "a comma in a column's name": "method;env;seed;frames;score;time, in s\nDQN;pong;0;1000;-20,5;1,5\n"
    "DQN;pong;0;2000000;1250;2,5\nDQN;pong;1;1000;0,125;3,5\n",
    "joined and repeated": HEADER + "DQN,pong,0,1000,-20.5\nDQN,pong,0,2000000,1250\n"
    f"{HEADER}DQN,pong,0,1000,-20.50\nDQN,pong,1,1000,0.125\n",
}


@pytest.mark.parametrize("text", UNTIDY.values(), ids=UNTIDY)
def test_an_untidy_file_gives_what_a_clean_one_does(tmp_path, text):
    assert curves_in(saved(tmp_path, text)) == CURVES


@pytest.mark.parametrize(
    ("separator", "score", "other", "expected"),
    [
        (";", "1.500", "2.25", 1.5),
        (";", "1.500", "2,25", 1500),
        (";", "1,500", "2.25", 1500),
        (";", "1,500", "0,250", 1.5),
        (";", "1,500", "1.000.000", 1.5),
        (",", "1.500", "7", 1.5),
        (",", "1.500", '"2,25"', 1500),
    ],
)
def test_the_files_other_numbers_settle_a_mark(tmp_path, separator, score, other, expected):
    rows = [HEADER.strip().split(","), ["a", "pong", "0", "10", score], ["a", "pong", "0", "20", other]]
    path = saved(tmp_path, "\n".join(map(separator.join, rows)))
    assert curves_in(path)["a (file)", "pong", 0][1][0] == expected


SEMICOLONS = HEADER.replace(",", ";")
REFUSED = [
    (SEMICOLONS + "a;pong;0;10;1.500", r"line 2: score '1.500' could be 1.5 or 1500, .* no other number"),
    (SEMICOLONS + "a;pong;0;1.5M;1,500", "score '1,500' could be"),
    (SEMICOLONS + "a;pong;0;1;1.5\na;pong;0;2;2,5\na;pong;0;3;1,500", "line 4: .* both '1.5' and '2,5'"),
    (HEADER + 'a,pong,0,10,"1,500"', "score '1,500' could be"),
    (HEADER + "a,pong,0,1.000,5", "frames '1.000' could be 1 or 1000"),
    (HEADER + "a,pong,0,10,1,5", "line 2: it has 6 fields, and the header has 5; .* needs quotes"),
    ("method,env,seed,frames,score,note\na,pong,0,10,1,5,", "it has 7 fields"),
    (HEADER + "a,pong,0,10,1\na,pong,0,20", "line 3: it has 4 fields"),
    (HEADER + 'a,pong,0,10,1\n"a,pong,0,20,2\na,pong,0,30,3\n', "line 3: .* check its quotes"),
    (HEADER + "a,pong,0,10,1\n\na,Pong,0,1e1,2", "lines 2 and 4: a in pong, seed 0 has two scores at 10 frames"),
    (HEADER + "a,ALE/Pong-v5,0,10,1\na,PongNoFrameskip-v0,1,10,2", "one game under two protocols"),
    (HEADER + "a,pong,0,10,1\n,pong,0,20,2", "line 3: method is empty"),
    (HEADER + "a,pong,mean,10,1", "seed 'mean' is not a whole number"),
    (HEADER + "a,pong,0,0.5,1", "frames '0.5' is not a whole number"),
    (HEADER + "a,pong,0,-10,1", "frames '-10' is not a whole number"),
    (HEADER + "a,pong,0,0,1", "ends at 0 frames"),
    (HEADER + "a,pong,0,10,inf", "score 'inf' is not a finite number"),
    (HEADER + "a,pong,0,10,1e300", "is not a finite number"),
    (HEADER + "a,pong,0,10,50%", "is not a finite number"),
    (HEADER + "a,pong,0,10,nan", "no row of .* has a score"),
    (HEADER + "a\x1b[0m,pong,0,10,1", "control characters"),
    (HEADER + "a,pong,0,10,1\nmethod,env,seed,score,frames\nb,pong,0,1,10", "line 3: this header differs"),
    (
        "Title\nmethod,env,seed,steps,score\n",
        r"(?s)line 2: .* what steps counts: .* a step is 4 frames.* columns are 'method'",
    ),
    ("method,env,seed,frames,score,Score\n", "two columns are named score"),
    (HEADER, "no rows"),
    ("", "no header"),
    ((HEADER + "Taïga,pong,0,10,1").encode("cp1252"), r"not UTF-8 text \(line 2\)"),
    (HEADER.encode("utf-16"), "not UTF-8"),
    (HEADER + "".join(f"m{at},pong,0,10,1\n" for at in range(41)), "41 methods, and the limit is 40"),
    (HEADER + lines("a", "pong", range(101), [(10, 1)]), "101 seeds of a in pong, and the limit is 100"),
]


@pytest.mark.parametrize(("text", "message"), REFUSED, ids=range(len(REFUSED)))
def test_a_file_that_could_be_misread_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        curves_in(saved(tmp_path, text))


def test_a_missing_file_and_a_huge_one_are_refused(tmp_path):
    with pytest.raises(InputError, match="there is no file"):
        curves_in(tmp_path / "absent.csv")
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(1000 * MAX_BYTES)  # This takes no room on the disk, and would not fit in memory.
    with pytest.raises(InputError, match="limit of 20 MB"):
        curves_in(tmp_path / "huge.csv")


def test_files_may_share_a_method_and_never_weave_a_run(tmp_path):
    first = saved(tmp_path, HEADER + "Taïga,pong,0,10,1")
    second = saved(tmp_path, HEADER + "Tai\u0308ga,pong,1,10,2\nTaïga,pong,0,10,1", "second.csv")
    assert list(curves_in(first, second)) == [("Taïga (file)", "pong", 0), ("Taïga (file)", "pong", 1)]
    with pytest.raises(InputError, match="both have Taïga in pong, seed 0, with different rows"):
        curves_in(first, saved(tmp_path, HEADER + "Taïga,pong,0,20,5", "third.csv"))


def test_other_games_are_matched_by_their_letters_and_their_numbers(tmp_path):
    games = "Chain-10", "chain_10", "chain-1.0"
    path = saved(tmp_path, HEADER + "".join(lines("a", game, [seed], [(10, 1)]) for seed, game in enumerate(games)))
    assert [key[1:] for key in curves_in(path)] == [("Chain-10", 0), ("Chain-10", 1), ("chain-1.0", 2)]


def test_what_was_left_out_or_merged_is_said(tmp_path):
    text = HEADER + "a,pong,0,10,1\nA,pong,0,20,2\na,pong,1,10,\na,Pnog,0,10,1"
    warnings = "\n".join(general_warnings(results_of(make_run(tmp_path / "run", 1), saved(tmp_path, text))))
    for words in ("1 row without a score", "left of a in pong, seed 1", "'A' as 'a'", "Pnog, the nearest is pong"):
        assert words in warnings


def test_final_scores_alone_are_compared_without_a_false_warning(tmp_path):
    text = HEADER + "A,Breakout-v0,0,1M,30\nB,ALE/Breakout-v5,0,1M,10\nC,Alien,0,1M,1\n"
    path = saved(tmp_path, text)
    assert not [warning for warning in warnings_of(results_of(path)) if "baseline" in warning]
    assert tables_of(results_of(path))["probability"][0]["Probability"].value == 0
    assert any("baseline, C (file), has no score" in text for text in warnings_of(results_of(path, baseline="C")))


def test_an_id_without_sticky_actions_is_compared_only_with_runs_without_them(tmp_path):
    path = saved(tmp_path, HEADER + "a,PongNoFrameskip-v4,0,4000,4\na,ALE/Pong-v5,0,4000,5\n")
    for sticky in (0.0, 0.25):
        results = results_of(make_run(tmp_path / str(sticky), 1, settings={"atari.sticky": sticky}), path)
        rows = {row["Task"]: row for row in tables_of(results)["scores_final"]}
        assert {title: row["a (file)"].mean for title, row in rows.items()} == {
            "Pong sticky=0.0": 4,
            "Pong sticky=0.25": 5,
        }
        assert [title for title, row in rows.items() if row["Rainbow"].seeds] == [f"Pong sticky={sticky}"]
        assert any("PongNoFrameskip-v4 is pong sticky=0.0" in text for text in general_warnings(results))


def test_an_atari_id_never_joins_a_changed_game(tmp_path):
    run = make_run(tmp_path / "run", 1, settings={"atari.max_frames": 400})
    assert len(results_of(run, saved(tmp_path, HEADER + "a,ALE/Pong-v5,0,4000,5")).timelines) == 2


def test_a_file_joins_the_task_that_it_names_or_else_the_plain_environment(tmp_path):
    for size in (15, 20):
        make_run(tmp_path / f"runs/{size}", size, env="deep_sea", settings={"env_kwargs.size": size})
    path = saved(tmp_path, HEADER + "a,Deep Sea size=20,0,4000,2\na,deep_sea,0,4000,3\n")
    results = results_of(tmp_path / "runs", path)
    means = {row["Task"]: (row["Rainbow"].mean, row["a (file)"].mean) for row in tables_of(results)["scores_final"]}
    expected = {"Deep Sea size=15": (15, math.nan), "Deep Sea size=20": (20, 2), "Deep Sea size=10": (math.nan, 3)}
    np.testing.assert_equal(means, expected)
    assert any("changed environments: deep_sea size=20." in text for text in general_warnings(results))
    assert any("1 task that no run played: deep_sea size=10" in text for text in general_warnings(results))


def test_a_files_method_stands_beside_ours_and_is_never_pooled_with_it(tmp_path):
    study = make_study(tmp_path / "study", {"a": {"pong": [1, 3]}, "a (file)": {"pong": [0, 0]}})
    results = results_of(study, saved(tmp_path, HEADER + lines("a", "Pong", [0, 1], [(0, 0), (8000, 16)])))
    tables, theirs = tables_of(results), "a (file) (file)"
    (row,) = tables["scores_final"]
    assert (row["Frames"], row["a"].mean, row["a (file)"].mean, row[theirs].mean) == (4000, 2, 0, 8.5)
    assert {row["Method"]: row["Mean"].value for row in tables["aggregates"]} == {"a": 2, "a (file)": 0, theirs: 8.5}
    # The line's mean height over the 100 points from 40 to 4,000 frames is 4.04, and the seeds add a half.
    assert tables["improvement"][0][theirs].percent == pytest.approx(100 * (4.54 - 2) / 2)
    assert theirs not in tables["first_reward"][0] and theirs not in tables["truncated"][0]
    assert results.styles[theirs]["linestyle"] != results.styles["a"]["linestyle"]
    assert any("read off the line between two rows" in text for text in general_warnings(results))


def test_a_longer_file_changes_none_of_our_numbers(tmp_path):
    run = make_run(tmp_path / "run", np.arange(100) ** 2)
    alone = results_of(run)
    rows = [(frames, 1) for frames in range(0, 200_000_001, 50_000)]
    both = results_of(run, saved(tmp_path, HEADER + lines("a", "Pong", [0], rows)))
    (ours,), (beside, _) = alone.loaded, both.loaded
    assert (beside.final_score, beside.area) == (ours.final_score, ours.area)
    np.testing.assert_array_equal(beside.curves["score"][:100], ours.curves["score"])


def test_a_files_many_games_do_not_push_our_runs_out_of_the_aggregates(tmp_path):
    games = "pong", "alien", "venture", "freeway"
    text = HEADER + "".join(lines(method, game, [0], [(4000, 1)]) for method in "ab" for game in games)
    rows = tables_of(results_of(make_run(tmp_path / "run", 1), saved(tmp_path, text)))["aggregates"]
    assert [row["Method"] for row in rows] == ["Rainbow", "a (file)", "b (file)"]


def test_a_score_is_never_extended_past_a_files_rows(tmp_path):
    text = HEADER + "late,pong,0,200M,20\nfinal,pong,0,4000,7"
    results = results_of(make_run(tmp_path / "run", 1), saved(tmp_path, text))
    tables = tables_of(results)
    assert [tables["scores_final"][0][f"{name} (file)"].seeds for name in ("late", "final")] == [0, 1]
    assert (tables["scores_200M"][0]["late (file)"].mean, tables["scores_10M"][0]["late (file)"].seeds) == (20, 0)
    assert math.isnan(results.runs("final (file)", task_named(results, "pong"))[0].area) and "improvement" not in tables


def test_ragged_seeds_are_compared_where_all_have_a_score_and_a_stub_is_not(tmp_path):
    text = HEADER + "".join(
        lines("a", "pong", [seed], [(0, 0), (end, end)]) for seed, end in enumerate([990, 1000, 90])
    )
    (row,) = tables_of(results_of(saved(tmp_path, text)))["scores_final"]
    assert (row["Frames"], row["a (file)"].mean, row["a (file)"].seeds) == (990, 990.5, 2)


def test_a_report_of_files_alone_imports_nothing_that_they_name(tmp_path):
    (tmp_path / "trap.py").write_text("raise SystemExit('executed')")
    games = "trap:Maze-v0", "trap.py:Maze", "MiniGrid-Empty-5x5-v0"
    path = saved(tmp_path, HEADER + "".join(lines("=<b>", game, [0], [(10, 1), (20, 3)]) for game in games))
    code = (
        "import sys; from oppo_dist.report import build; from oppo_dist.store.folder import Folder;"
        "from oppo_dist.report.options import ReportOptions;"
        "build.write_report(sys.argv[1:], Folder('out'), ReportOptions());"
        "print({'torch', 'minigrid', 'trap'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code, path], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "set()\n", done.stderr
    rows = csv_rows((tmp_path / "out/tables/scores_final.csv").read_bytes())
    assert {row["Task"]: row["'=<b> (file) mean"] for row in rows} == dict.fromkeys(games, "3.0")
    page = (tmp_path / "out/index.html").read_text("utf-8")
    assert "training episodes" not in page and "=<b>" not in page and str(path) in page
    assert "figures/curves.pdf" in json.loads((tmp_path / "out/report.json").read_text())["files"]
