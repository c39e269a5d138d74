"""The flags that choose, order, rename and colour methods, and set the figures' size and axes."""

import re

import numpy as np
import pytest

from oppo_dist.report.bands import BANDS
from oppo_dist.report.options import Size, read_size
from oppo_dist.report.rendering import lay_out, report_style
from tests.command_line import invoke
from tests.oppo_dist.report.legibility import check_plot, noisy_scores
from tests.oppo_dist.report.made_runs import (
    csv_rows,
    files_of,
    make_run,
    make_study,
    plots_of,
    results_of,
    tables_of,
    task_named,
)

ODD = "b (lr=0.1, c=2)"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    scores = {label: {"pong": [np.arange(100) * size, size]} for size, label in enumerate(["a", ODD, "c"], 1)}
    return make_study(tmp_path_factory.mktemp("study"), scores)


def test_methods_are_chosen_ordered_renamed_and_coloured_everywhere(study):
    options = {"methods": ["C", "x=y", "a"], "renames": [f"{ODD}=x=y", "a=c2"], "colours": [f"{ODD}=Teal", "c2=#F00"]}
    results, plain = results_of(study, **options), tables_of(results_of(study))
    (row,), (before,) = tables_of(results)["scores_final"], plain["scores_final"]
    assert list(row.items())[3:] == [("c", before["c"]), ("x=y", before[ODD]), ("c2", before["a"])]
    assert results.baseline == "c2"  # The order of the flags does not move it.
    figure = plots_of(results)["curves"].draw()
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["c", "x=y", "c2"]
    assert [line.get_color() for line in figure.axes[0].lines][1:] == ["#008080", "#ff0000"]


def test_a_method_that_is_not_chosen_has_no_say(tmp_path):
    scores = {"short": {"pong": [{"scores": 1, "reach": 2000}]}, "a": {"pong": [1]}, "b": {"pong": [2]}}
    results = results_of(make_study(tmp_path, scores, baseline="short"), methods=["b", "a"])
    assert (results.baseline, results.timelines[task_named(results, "pong")].final, len(results.sources.runs)) == (
        "a",
        4000,
        2,
    )


def test_labels_may_swap_and_a_renamed_grid_keeps_its_winner(tmp_path):
    study = make_study(tmp_path, {("a", 0.1): {"pong": [1]}, ("a", 0.2): {"pong": [5]}, "b": {"pong": [3]}})
    results = results_of(study, baseline="b", renames=["a=b", "b=a"])
    (row,) = tables_of(results)["scores_final"]
    assert (row["b"].mean, row["a"].mean, results.baseline) == (5, 3, "a")
    assert files_of(results)["winners.yaml"] == files_of(results_of(study))["winners.yaml"]


def test_a_files_method_answers_to_its_own_name_unless_one_of_ours_has_it(study, tmp_path):
    (tmp_path / "theirs.csv").write_text("method,env,seed,frames,score\na,pong,0,4000,1\nz,pong,0,4000,1")
    results = results_of(study, tmp_path / "theirs.csv", methods=["z", "a"])
    assert list(results.methods) == ["z (file)", "a"]


def test_steps_and_ranges_change_the_view_and_no_number(tmp_path):
    study = make_study(tmp_path, {"a": {"pong": [np.arange(100)], "alien": [np.arange(100)]}})
    options = {"time_unit": "steps", "x_limits": (None, 500), "y_limits": {"ALE/Pong-v5": (-21, 21), "": (-5, None)}}
    results, plain = results_of(study, **options), results_of(study)
    assert repr(tables_of(results)) == repr(tables_of(plain))
    figure = plots_of(results)["curves"].draw()
    (pong, alien), whole = figure.axes, plots_of(plain)["curves"].draw().axes[0].lines[0].get_xydata()
    np.testing.assert_array_equal(pong.lines[0].get_xydata(), whole[:50] / [4, 1])
    assert (pong.get_xlim(), pong.get_ylim(), figure.get_supxlabel()) == ((0, 500), (-21, 21), "Steps")
    assert alien.get_ylim()[0] == -5 and 47 < alien.get_ylim()[1] < 55  # The open end fits what is in view.
    normalised = plots_of(results)["normalised"].draw().axes[0]
    assert normalised.get_xlim() == (0, 500) == (0, normalised.lines[0].get_xdata()[-1])


def test_an_open_end_never_turns_the_axis_round(study):
    options = {"x_limits": (9000, None), "y_limits": {"": (None, -50)}}
    (panel,) = plots_of(results_of(study, **options))["curves"].draw().axes
    assert panel.get_xlim()[0] == 9000 and panel.get_ylim()[1] == -50
    assert not panel.xaxis_inverted() and not panel.yaxis_inverted()


@pytest.mark.parametrize(
    ("text", "inches"),
    [("5.5x3", (5.5, 3)), ("12.7 × 5.08CM", (5, 2)), ("2in x 127mm", (2, 5)), ("216.81pt", (3, None))],
)
def test_a_size_is_read_in_its_unit(text, inches):
    assert read_size(text) == pytest.approx(inches)


def test_every_pdf_has_exactly_the_size_asked_for_and_a_new_label_stays_text(tmp_path):
    run, out, label = make_run(tmp_path / "run", 0), tmp_path / "out", r"=$\a{<i>../%"
    result = invoke(
        "report", run, "--out", out, "--size", "8.3x6.1cm", "--rename", f"rainbow={label}", "--ylim", "-1:1"
    )
    assert result.exit_code == 0 and "do not fit" not in result.stderr
    boxes = [re.search(rb"/MediaBox \[ 0 0 (\S+) (\S+) \]", pdf.read_bytes()) for pdf in out.glob("figures/*.pdf")]
    assert [(float(box[1]), float(box[2])) for box in boxes] == [pytest.approx((8.3 / 2.54 * 72, 6.1 / 2.54 * 72))] * 2
    assert f"'{label} mean" in csv_rows((out / "tables/scores_final.csv").read_bytes())[0]
    assert r"=\$\textbackslash{}a\{\textless{}i" in (out / "tables/scores_final.tex").read_text("utf-8")
    assert "{<i>" not in (out / "index.html").read_text("utf-8")


def test_a_figure_too_small_for_its_labels_is_known_to_be(study, monkeypatch):
    plot = plots_of(results_of(study))["aggregates"]
    with report_style():
        _, is_legible = lay_out(plot, Size(1, 1))
    assert not is_legible
    with pytest.raises(AssertionError, match=r"clipped|overlapping"):
        check_plot(plot, monkeypatch, Size(1, 1))


@pytest.mark.long
@pytest.mark.parametrize("size", [Size(3.25, None), Size(5.5, None), Size(5.5, 3), Size(7, 4)], ids=str)
@pytest.mark.parametrize("games", [1, 3, 6])
def test_figures_are_legible_at_the_sizes_of_papers(tmp_path, monkeypatch, size, games):
    names = ["montezuma_revenge", "pong", "venture", "freeway", "solaris", "private_eye"][:games]
    study = make_study(tmp_path, noisy_scores(["PPO", "PPO + RND", "OPPO + RND"], names), budget=50_000_000)
    for plot in plots_of(results_of(study)).values():
        with report_style():
            _, is_legible = lay_out(plot, size)
        assert is_legible, plot.name
        check_plot(plot, monkeypatch, size)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--method", "d"], f"--method 'd' is not among the methods. They are 'a', '{ODD}', 'c'"),
        (["--rename", "d=e"], "--rename 'd' is not among the methods"),
        (["--rename", "a"], "give LABEL=NEW"),
        (["--rename", "a= "], "give LABEL=NEW"),
        (["--rename", "a=c"], "would call 'a' and 'c' alike"),
        (["--rename", "a=x", "--rename", "A=y"], "given twice for 'a'"),
        (["--colour", "a=tael"], "the nearest is teal. Give a code such as '#0072b2', or one of tab:blue,"),
        (["--color", 'a=red"><script>'], "is not a colour"),
        (["--method", "a", "--baseline", "c"], "--baseline 'c' is not among the methods. They are 'a'"),
        (["--size", "5,5x3"], "give WIDTHxHEIGHT"),
        (["--size", "800x600"], "from 1 to 40 inches"),
        (["--size", "curve=3x2"], "'curve' is not among this report's figures; the nearest is curves"),
        (["--size", "3x2", "--size", "4"], "given twice for all figures"),
        (["--x-axis", "hours"], "choose frames, steps or episodes"),
        (["--band", "iqm"], "choose sd, se, ci, quartiles, range or none"),
        (["--table-rows", "seeds"], "choose tasks or methods"),
        (["--xlim", "5M"], "give LOW:HIGH"),
        (["--xlim", ":0"], "training begins at 0"),
        (["--ylim", "5:-5"], "the low end must come first"),
        (["--ylim", "0:nan"], "give LOW:HIGH"),
        (["--ylim", "alien=0:1"], "'alien' is not among the tasks. They are pong"),
        (["--score-range", "0:"], "give both ends"),
        (["--score-range", "pong=1:1"], "the low end must come first"),
        (["--score-range", "0:1", "--score-range", "0:2"], "twice for all tasks"),
        (["--score-range", "alien=0:1"], "'alien' is not among the tasks"),
    ],
)
def test_a_bad_flag_is_refused_and_nothing_is_written(study, tmp_path, flags, message):
    result = invoke("report", study, "--out", tmp_path / "out", *flags)
    assert result.exit_code == 2 and message in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("band", "edges"),
    [
        ("sd", [2, 6]),
        ("se", [3, 5]),
        ("ci", [4 - 3.1824, 4 + 3.1824]),  # Student's t for three degrees of freedom.
        ("quartiles", [3, 4]),
        ("range", [3, 7]),
    ],
)
def test_each_band_spans_what_its_caption_says(tmp_path, band, edges):
    study = make_study(tmp_path, {"a": {"pong": [3, 3, 3, 7]}})  # The mean is 4, and the deviation 2.
    plot = plots_of(results_of(study, band=BANDS[band], seed_lines=False))["curves"]
    (drawn,) = plot.draw().axes[0].collections
    assert np.unique(drawn.get_paths()[0].vertices[:, 1]) == pytest.approx(edges, abs=1e-4)
    assert BANDS[band].words in plot.caption and "thin" not in plot.caption


def test_a_figure_may_have_no_band(study):
    plot = plots_of(results_of(study, band=BANDS["none"], seed_lines=False))["curves"]
    assert not plot.draw().axes[0].collections and "band" not in plot.caption


def test_against_episodes_each_seed_goes_by_its_own_count(tmp_path):
    # An episode scores its number, or three times that in the seed that plays twice as many.
    study = make_study(tmp_path, {"a": {"pong": [np.arange(1, 51), 3 * np.arange(1, 101)], "alien": [1, 1]}})
    results = results_of(study, time_unit="episodes", window=40)
    figure = plots_of(results)["curves"].draw()
    episodes, means = figure.axes[0].lines[0].get_data()
    np.testing.assert_allclose(means, np.where(episodes <= 50, 2 * episodes, np.nan))
    assert (figure.get_supxlabel(), figure.axes[0].get_xlim()) == ("Episodes", (0, 100))
    assert plots_of(results)["normalised"].draw().get_supxlabel() == "Frames (4 to a step)"
    assert repr(tables_of(results)) == repr(tables_of(results_of(study, window=40)))


def test_one_figures_size_leaves_the_others_as_they_were(tmp_path):
    run = make_run(tmp_path / "run", 0)
    assert invoke("report", run, "--out", tmp_path / "plain").exit_code == 0
    assert invoke("report", run, "--out", tmp_path / "sized", "--size", "curves.pdf=3x2").exit_code == 0
    assert b"/MediaBox [ 0 0 216 144 ]" in (tmp_path / "sized/figures/curves.pdf").read_bytes()
    plain, sized = ((tmp_path / out / "figures/first_reward.pdf").read_bytes() for out in ("plain", "sized"))
    assert plain == sized
