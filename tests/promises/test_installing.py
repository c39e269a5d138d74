import os
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_the_installed_package_runs_beside_a_users_own_modules(tmp_path, source):
    """The new environment borrows this one's libraries, but not its editable copy of the product."""
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command, cwd=tmp_path):
        return subprocess.run(command, cwd=cwd, env=clean, check=True, stdout=subprocess.PIPE, text=True).stdout

    venv.create(tmp_path / "venv")
    programs, work = tmp_path / "venv/bin", tmp_path / "work"
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "libraries.pth").write_text(site.getsitepackages()[0])
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    package = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    offline = "--no-index", "--no-deps", "--no-build-isolation"
    run(programs / "python", "-m", "pip", "install", "--quiet", "--ignore-installed", *offline, package)

    work.mkdir()
    for name in ("actors", "learners"):
        (work / f"{name}.py").write_text("raise SystemExit('this is a file of the user')\n")
    where = run(programs / "python", "-c", "import oppo_actors; print(oppo_actors.__file__)", cwd=work)
    assert where.startswith(str(tmp_path))
    assert "done: 2,048 frames" in run(
        programs / "oppo-dist", "train", "--env", "bandit_tile", "--frames", "1", cwd=work
    )
    run(programs / "oppo-dist", "report", *work.glob("runs/*"), "--out", "report", cwd=work)
    run(programs / "oppo-dist", "study", "oppo-tile", "--out", "study", "--dry-run", cwd=work)
