"""A launcher, a head and two workers, made ready as a user's own machines would be before `ray up`."""

import shutil
import site
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager
from pathlib import Path

from tests.cluster.machines import HOME, network, new_key

ROOT = Path(__file__).parents[2]
NODE = "oppo-dist-node"


def wait_for(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.5)
    return result


@contextmanager
def own_machines(root):
    """The launcher's home holds `checkout`, whose cluster/own-machines.yaml names the three others."""
    public_key = new_key(root / "key")
    wheels = root / "wheels"  # The nodes can reach no index, and pip builds the project with these.
    subprocess.run([sys.executable, "-m", "pip", "download", "-q", "-d", wheels, "hatchling", "editables"], check=True)
    with network(root, ["launcher", "head", "worker1", "worker2"], public_key) as (launcher, head, *workers):
        for node in (head, *workers):
            _lend_libraries(node, wheels)
        shutil.copy(root / "key", launcher.home / ".ssh/oppo-dist")
        checkout = launcher.home / "checkout"
        shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns(".git", ".venv*", ".peers", ".*_cache", "runs"))

        file = checkout / "cluster/own-machines.yaml"
        text = file.read_text().replace("FILL-IN", "root")
        for number, node in enumerate((head, *workers), 10):
            text = text.replace(f"192.0.2.{number}", node.address)
        file.write_text(text)
        yield launcher, head, workers


def _lend_libraries(node, wheels):
    """A virtual environment that has the tests' libraries already, and not the project, which `ray up` installs."""
    shutil.copytree(wheels, node.home / "wheels")
    node.run(f"{sys.executable} -m venv --without-pip {NODE}/.venv")
    venv = node.home / NODE / ".venv"
    libraries = Path(sysconfig.get_path("purelib", "venv", {"base": str(venv)}))
    (libraries / "lent.pth").write_text("\n".join(site.getsitepackages()))
    (venv / "pip.conf").write_text(f"[global]\nno-index = true\nfind-links = {HOME}/wheels\n")
    for program, module in (("pip", "pip._internal.cli.main"), ("ray", "ray.scripts.scripts")):
        script = f"#!{HOME}/{NODE}/.venv/bin/python\nfrom {module} import main\nraise SystemExit(main())\n"
        (venv / "bin" / program).write_text(script)
        (venv / "bin" / program).chmod(0o755)
