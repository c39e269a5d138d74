"""Machines that are namespaces: each has its own processes, network, /tmp, home and sshd.

One bridge joins them and leads nowhere else. A machine ends, with all that runs on it, when this process does.
"""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

HOME = "/tmp/home"
PROGRAMS = ("unshare", "nsenter", "ip", "sshd", "ssh", "ssh-keygen", "rsync", "pgrep", "redis-server")
PATH = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/usr/sbin:/bin:/sbin"

# Arguments: the machine's name, its disk, and the paths under /tmp that must stay in sight.
BOOT = r"""
set -e
name=$1 disk=$2
shift 2
for path; do mkdir -p "$disk${path#/tmp}" && mount --bind "$path" "$disk${path#/tmp}"; done
mount --rbind "$disk" /tmp
for file in passwd hosts resolv.conf; do mount --bind "/tmp/etc/$file" "/etc/$file"; done
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/sshd
hostname "$name"
ip link set lo up
"$(command -v sshd)" -f /tmp/etc/sshd_config -E /tmp/sshd.log
echo up
read -r _ || true
"""
SSHD_CONFIG = """
HostKey /tmp/etc/host_key
PermitRootLogin prohibit-password
PasswordAuthentication no
StrictModes no
"""


def what_is_missing(*more_programs):
    if absent := [program for program in (*PROGRAMS, *more_programs) if not shutil.which(program, path=PATH)]:
        return ", ".join(absent)
    if os.geteuid() != 0 or subprocess.run(["unshare", "--net", "--pid", "--mount", "--fork", "true"]).returncode:
        return "root, with the right to make namespaces"
    return None


class Machine:
    def __init__(self, name, addresses, disk, public_key, shared=()):
        self.name, self.address, self.disk, self.home = name, addresses[name], disk, disk / "home"
        (disk / "etc").mkdir(parents=True)
        (self.home / ".ssh").mkdir(parents=True)
        (self.home / ".ssh/authorized_keys").write_text(public_key)
        files = {
            "passwd": f"root:*:0:0::{HOME}:/bin/bash\nsshd:*:100:65534::/run/sshd:/bin/false\n",
            "hosts": "127.0.0.1 localhost\n" + "".join(f"{ip} {host}\n" for host, ip in addresses.items()),
            "resolv.conf": "nameserver 127.0.0.1\n",
            "sshd_config": SSHD_CONFIG,
        }
        for file, text in files.items():
            (disk / "etc" / file).write_text(text)
        new_key(disk / "etc/host_key")

        needed = sorted({path for path in (sys.prefix, sys.base_prefix, *map(str, shared)) if path.startswith("/tmp/")})
        unshare = ["unshare", "--net", "--pid", "--mount", "--uts", "--fork", "--kill-child", "--mount-proc"]
        self._unshare = subprocess.Popen(
            [*unshare, "bash", "-c", BOOT, "boot", name, disk, *needed],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": PATH},
            cwd="/",
        )
        assert self._unshare.stdout.readline() == b"up\n"
        (self.init,) = psutil.Process(self._unshare.pid).children()

    def start(self, command, log):
        with log.open("a") as file:
            return subprocess.Popen(
                ["nsenter", "-t", str(self.init.pid), "-n", "-p", "-m", "-u", "bash", "-c", f"cd; {command}"],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                env={"PATH": PATH, "HOME": HOME, "RAY_USAGE_STATS_ENABLED": "0", "LANG": "C.UTF-8"},
            )

    def run(self, command, *, check=True, timeout=600):
        """Returns the output, of both streams."""
        log = self.disk / "last-command.log"
        log.write_text("")
        status = self.start(command, log).wait(timeout)
        assert status == 0 or not check, f"`{command}` on {self.name} ended with {status}:\n{log.read_text()}"
        return log.read_text()

    def processes(self, word):
        """Those with `word` in their command line."""
        found = []
        for process in self.init.children(recursive=True):
            try:
                if word in " ".join(process.cmdline()):
                    found.append(process)
            except psutil.NoSuchProcess:
                continue
        return found

    def kill(self):
        """Like a pulled plug: the link goes first, so that no peer hears a socket close."""
        if self._unshare.poll() is None:
            self.run("ip link set eth0 down", check=False)
            self.init.send_signal(signal.SIGKILL)
            self._unshare.communicate()


def new_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.with_name(f"{path.name}.pub").read_text()


@contextmanager
def network(root, names, public_key, shared=()):
    """The machines, in the order of `names`. The first holds the bridge, and all see the `shared` folders."""
    addresses = {name: f"10.77.0.{number}" for number, name in enumerate(names, 1)}
    with ExitStack() as stack:
        machines = []
        for name in names:
            machines.append(Machine(name, addresses, root / name, public_key, shared))
            stack.callback(machines[-1].kill)
        first = machines[0]
        first.run("ip link add eth0 type bridge")
        for machine in machines[1:]:
            cable = ["ip", "link", "add", machine.name, "master", "eth0", "up", "type", "veth", "peer", "name", "eth0"]
            subprocess.run(
                ["nsenter", "-t", str(first.init.pid), "-n", *cable, "netns", str(machine.init.pid)], check=True
            )
        for machine in machines:
            machine.run(f"ip address add {machine.address}/24 dev eth0 && ip link set eth0 up")
            assert [route.split()[0] for route in machine.run("ip route").splitlines()] == ["10.77.0.0/24"]
        yield machines
