"""Tables as a paper prints them: the best in bold, even decimals, and either way round."""

import math

import pytest

from oppo_dist.report.bands import BANDS
from oppo_dist.report.latex import as_latex
from oppo_dist.report.page import Table
from oppo_dist.report.statistics import Gain, Interval, MedianTime, Spread
from oppo_dist.report.tables import Rivals
from oppo_dist.report.typesetting import TableStyle, typeset
from tests.oppo_dist.report.made_runs import items_of, make_study, results_of

NO_SEEDS = Spread(math.nan, math.nan, 0)


def printed(rows, better="higher", **style):
    """The compared cells' texts, with stars around those in bold."""
    header = ["Task", *"abcdef"[: len(rows[0])]]
    table = Table("t", "T", "u", header, [["task", *row] for row in rows], rivals=Rivals(1, better))
    return [row[1:] for row in texts(table, **style)[1:]]


def texts(table, **style):
    header, rows, _ = typeset(table, TableStyle(**style))
    return [[f"*{cell.text}*" if cell.is_bold else cell.text for cell in row] for row in (header, *rows)]


@pytest.mark.parametrize(
    ("row", "better", "expected"),
    [
        ([-3.0, -1.0, None], "higher", ["−3.00", "*−1.00*", "\N{EN DASH}"]),
        ([-3.0, -1.0], "lower", ["*−3.00*", "−1.00"]),
        ([-3.0, -1.0], "neither", ["−3.00", "−1.00"]),
        ([1.001, 0.999, 0.99], "higher", ["*1.00*", "*1.00*", "0.99"]),  # A reader sees a tie.
        ([1.001, 0.999], "higher", ["1.00", "1.00"]),
        ([Spread(2, 1, 3), NO_SEEDS], "higher", ["2.00 ± 1.00", "\N{EN DASH}"]),  # It beats nothing.
        ([MedianTime(math.inf, 0, 2), MedianTime(5000, 2, 2)], "lower", ["∞ (0 of 2)", "*5k (2 of 2)*"]),
        ([Gain(-5, -1), Gain(-50, -10)], "higher", ["−5.0%", "−50.0%"]),  # The baseline is the best.
        ([Gain(5, 1), Gain(-50, -10)], "higher", ["*+5.0%*", "−50.0%"]),
    ],
)
def test_the_best_is_bold_and_so_is_all_that_ties_with_it(row, better, expected):
    assert printed([row], better) == [expected]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([[0.9534, 0.0], [0.0031, 0.02]], [["0.953", "0.000"], ["0.003", "0.020"]]),
        ([[5199.24, 3.0], [20.54, -21.0]], [["5,199.2", "3.0"], ["20.5", "−21.0"]]),
        ([[500.0, 9.0], [0.953, 0.5]], [["500.00", "9.00"], ["0.95", "0.50"]]),
        ([[500.0, 9.0], [0.00123, 0.0]], [["500.00", "9.00"], ["0.00123", "0.00000"]]),  # Not a row of zeros.
    ],
)
def test_a_table_has_even_decimals(rows, expected):
    assert printed(rows, "neither") == expected


def test_given_decimals_decide_the_ties_too():
    assert printed([[1.26, 1.34, 0.0]], decimals=1) == [["*1.3*", "*1.3*", "0.0"]]


def test_cells_count_their_seeds_only_if_those_differ():
    assert printed([[Spread(1, 1, 4), Spread(2, math.nan, 1)]], "neither") == [["1.00 ± 1.00 (4)", "2.00 (1)"]]
    table = Table("t", "T", "u", ["Task", "a", "b"], [["x", Spread(1, 1, 4), Spread(2, 3, 4)]], rivals=Rivals(1))
    assert texts(table)[1] == ["x", "1.00 ± 1.00", "*2.00 ± 3.00*"]
    assert typeset(table).footnote == "u. Mean ± standard deviation over 4 seeds. The highest is in bold."
    style = TableStyle(error_bar=BANDS["se"].error_bar)
    assert typeset(table, style).rows[0][2].text == "2.00 ± 1.50" and "standard error" in typeset(table, style).footnote


def test_a_table_turned_round_keeps_its_bold_cells():
    by_task = Table("t", "T", "u", ["Task", "a", "b"], [["x", 1.0, 2.0], ["y", 4.0, 3.0]], rivals=Rivals(1))
    assert texts(by_task, methods_as_rows=True) == [
        ["Method", "x", "y"],
        ["a", "1.00", "*4.00*"],
        ["b", "*2.00*", "3.00"],
    ]
    assert texts(by_task, methods_as_rows=False) == texts(by_task)
    rows = [["a", Interval(1, 0, 2)], ["b", Interval(2, 1, 3)]]
    by_method = Table("t", "T", "u", ["Method", "Mean"], rows, rivals=Rivals(1, are_rows=True))
    assert texts(by_method, methods_as_rows=False) == [
        ["", "a", "b"],
        ["Mean", "1.00 [0.00, 2.00]", "*2.00 [1.00, 3.00]*"],
    ]


def test_latex_has_the_best_in_bold_and_the_shared_frames_in_its_footnote(tmp_path):
    results = results_of(
        make_study(tmp_path, {"a": {"pong": [1, 3], "alien": [9, 9]}, "b": {"pong": [4, 6], "alien": [0, 0]}})
    )
    tables = {table.name: table for table in items_of(results, Table)}
    lines = as_latex(tables["scores_final"], TableStyle(methods_as_rows=True)).decode().splitlines()
    assert [line for line in lines if " & " in line] == [
        r"Method & Pong & Alien \\",
        r"a & 2.00 $\pm$ 1.41 & \textbf{9.00 $\pm$ 0.00} \\",
        r"b & \textbf{5.00 $\pm$ 1.41} & 0.00 $\pm$ 0.00 \\",
    ]
    assert "Frames: 4,000. Steps: 1,000. Mean" in lines[-2]
    assert texts(tables["first_reward"])[2][2:] == ["*40 (2 of 2)*", "∞ (0 of 2)"]
