"""`oppo-dist report`, from its arguments to its files."""

import json
import os
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from oppo_dist import load_run
from oppo_dist.report.latex import as_latex, latex_text
from oppo_dist.report.statistics import Spread
from oppo_dist.report.tables import Table, as_csv
from oppo_dist.store.folder import Folder
from tests.bucket_servers import s3_server
from tests.command_line import invoke
from tests.oppo_dist.report.made_runs import csv_rows, make_run, make_study

LABELS = ["<script>", "=1+1", "50%_β", "../../escape"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """The folder around a study with awkward labels and its report, and the files that the report added to it."""
    root = tmp_path_factory.mktemp("awkward")
    scores = {label: {"pong": [-number, -2]} for number, label in enumerate(LABELS)}
    study = make_study(root / "study", scores, name="</title><script>", baseline="<script>")
    before = files(root)
    assert invoke("report", study, "--out", root / "a/b/out").exit_code == 0
    return root / "a/b/out", files(root) - before


def test_labels_stay_text_in_a_page_that_loads_nothing(awkward):
    page = Page(awkward[0] / "index.html")
    assert set(page.texts) >= {*LABELS, "</title><script>"}
    assert not {"script", "link", "iframe"} & {tag for tag, _ in page.tags}
    assert [attributes["src"][:22] for _, attributes in page.tags if "src" in attributes] == [
        "data:image/png;base64,"
    ] * 6
    links = [attributes["href"] for tag, attributes in page.tags if tag == "a" and attributes["href"][0] != "#"]
    assert links
    assert set(links) <= files(awkward[0])


def test_no_label_steers_a_path(awkward):
    out, added = awkward
    listed = json.loads((out / "report.json").read_text())["files"]
    assert added == {f"a/b/out/{name}" for name in [*listed, "report.json"]}
    assert not [name for name in added if "escape" in name or "script" in name]
    assert (out / "figures/curves.pdf").read_bytes().startswith(b"%PDF")


def test_a_label_is_no_formula_in_csv_and_a_negative_score_is_a_number(awkward):
    (row,) = csv_rows((awkward[0] / "tables/scores_final.csv").read_bytes())
    assert (row["'=1+1 mean"], row["50%_β seeds"]) == ("-1.5", "2")
    assert row["unit"].startswith("Raw score of the training episodes")
    for name, column in (("runs", "Method"), ("curves", "method")):
        labels = {row[column] for row in csv_rows((awkward[0] / f"tables/{name}.csv").read_bytes())}
        assert labels == {"<script>", "'=1+1", "50%_β", "../../escape"}


def test_csv_keeps_every_digit_and_leaves_what_is_unknown_empty():
    table = Table("t", "T", "u", ["a,\nb", "x"], [['say "hi"', Spread(1 / 3, float("nan"), 1)], ["@cell", None]])
    assert csv_rows(as_csv(table)) == [
        {"a,\nb": 'say "hi"', "x mean": repr(1 / 3), "x sd": "", "x seeds": "1", "unit": "u"},
        {"a,\nb": "'@cell", "x mean": "", "x sd": "", "x seeds": "", "unit": "u"},
    ]


def test_labels_stay_text_in_latex(awkward):
    header = r"\textless{}script\textgreater{} & =1+1 & 50\%\_$\beta$ & ../../escape \\"
    assert header in (awkward[0] / "tables/scores_final.tex").read_text("utf-8")
    assert latex_text("[1]\n\\input{x} & ~^#$") == (
        r"{[}1] \textbackslash{}input\{x\} \& \textasciitilde{}\textasciicircum{}\#\$"
    )
    assert as_latex(Table("t", "one\ntwo", "u", ["a"], [])).decode().splitlines()[1].startswith(r"\begin")


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_table_compiles(awkward, tmp_path):
    tables = "\n\n".join(path.read_text("utf-8") for path in (awkward[0] / "tables").glob("*.tex"))
    document = f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{tables}\\end{{document}}"
    (tmp_path / "all.tex").write_text(document, "utf-8")
    command, environment = ["pdflatex", "-halt-on-error", "all.tex"], os.environ | {"TEXMFVAR": str(tmp_path)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_new_report_leaves_none_of_the_old_one_and_all_of_the_users_files(awkward, tmp_path):
    out = shutil.copytree(awkward[0], tmp_path / "out")
    (out / "figures/mine.png").write_text("mine")
    manifest = json.loads((out / "report.json").read_text())
    (out / "report.json").write_text(json.dumps(manifest | {"files": [*manifest["files"], "../run/config.yaml"]}))
    assert invoke("report", make_run(tmp_path / "run", 1), out, "--out", out).exit_code == 0
    assert files(out / "figures") == {"curves.pdf", "curves.png", "mine.png"}
    assert (tmp_path / "run/config.yaml").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--out", "run"], "holds other files, and no report"),
        (["run", "--out", "run/config.yaml"], "config.yaml"),
        (["absent", "--out", "out"], "is not a run, a study or a folder of them"),
        (["run", "--out", "out", "--window", "0"], "--window cannot be 0"),
        (["run", "--out", "out", "--estimator", "median"], "choose per-env or papers"),
        (["run", "--out", "out", "--baseline", "rainbo"], "the nearest is 'Rainbow'"),
    ],
)
def test_bad_arguments_are_refused_and_nothing_is_written(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    before = files(make_run(tmp_path / "run", 1).parent)
    result = invoke("report", *arguments)
    assert (result.exit_code, files(tmp_path)) == (2, before)
    assert message in result.stderr


def test_a_report_loads_neither_torch_nor_ray_nor_a_runs_bonus(tmp_path):
    run = make_run(tmp_path / "run", 1, settings={"bonus.name": "bonus.py:Mine", "bonus.online": True})
    (run / "bonus.py").write_text("raise SystemExit('executed')")
    code = (
        "import sys; from oppo_dist.cli.main import app; app(standalone_mode=False);"
        "print(sorted({'torch', 'ray'} & set(sys.modules)))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, "report", run, "--out", tmp_path / "out"], capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-1] == "[]", done.stderr
    assert "Rainbow + Mine" in Page(tmp_path / "out/index.html").texts


def test_the_papers_measure_is_the_mean_of_the_episodes_that_ended_in_the_window(tmp_path):
    run, out = tmp_path / "run", tmp_path / "out"
    training = ["--preset", "oppo-tile", "--frames", 6000, "--runtime", "inline", "--out", run]
    assert invoke("train", *training).exit_code == 0
    result = invoke("report", run, "--out", out, "--window", "2k", "--estimator", "papers")
    assert result.exit_code == 0
    assert "warning: Too few seeds" in result.stderr
    scores = [row["score"] for row in load_run(run).episodes.to_pylist() if 4000 < row["frames"] <= 6000]
    (row,) = csv_rows((out / "tables/scores_final.csv").read_bytes())
    assert float(row["OPPO + RND mean"]) == pytest.approx(sum(scores) / len(scores))
    assert {"goal.png", "bonus_ratio.png"} <= files(out / "figures")


def test_a_report_reads_from_a_bucket_and_writes_to_one():
    with s3_server():
        make_run("s3://runs/all/first", 7)
        assert invoke("report", "s3://runs/all", "--out", "s3://runs/report").exit_code == 0
        assert csv_rows(Folder("s3://runs/report").read("tables/scores_final.csv"))[0]["Rainbow mean"] == "7.0"


def test_a_users_file_beside_a_report_is_not_overwritten(tmp_path):
    out = tmp_path / "out"
    assert invoke("report", make_run(tmp_path / "runs/a", 1), "--out", out).exit_code == 0
    (out / "tables/improvement.csv").write_text("mine")
    make_run(tmp_path / "runs/b", 2, preset="taiga-noisy")
    result = invoke("report", tmp_path / "runs", "--out", out)
    assert result.exit_code == 2 and "tables/improvement.csv" in result.stderr
    assert (out / "tables/improvement.csv").read_text() == "mine"
