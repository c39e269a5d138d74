"""A real Slurm on machines that are namespaces: a controller, and two nodes with two pretended GPUs each."""

import os
import re
import shlex
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.cluster.launched import ROOT, wait_for
from tests.cluster.machines import network, new_key

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged")
# It enforces no limit, since cgroups belong to the whole machine. So the jobs must keep to their grants by themselves.
SLURM_CONF = """
ClusterName=tests
SlurmctldHost=login
SlurmUser=root
AuthInfo=cred_expire=10
StateSaveLocation=/tmp/slurm-state
SlurmdSpoolDir=/tmp/slurm-spool
SlurmctldLogFile=/tmp/slurm.log
SlurmdLogFile=/tmp/slurm.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=node[1-2] CPUs=4 RealMemory=20000 Gres=gpu:2
PartitionName=shared Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


class Slurm:
    """`checkout` is on the disk that all machines share, and is as `make install` leaves one."""

    def __init__(self, checkout, login, nodes):
        self.checkout, self._login, self.nodes = checkout, login, nodes
        self._prefix = f"cd {checkout} && export SLURM_CONF={checkout}/slurm.conf && "

    def run(self, command, machine=None):
        return (machine or self._login).run(self._prefix + command).strip()

    def submit(self, options, *arguments, **variables):
        """The shipped script, with one core and 6 GB on each node. Returns the job's id."""
        assignments = [f"{name}={value}" for name, value in variables.items()]
        sbatch = ["sbatch", "--parsable", "--cpus-per-task=1", "--mem=6G", *options.split(), "deploy/slurm.sbatch"]
        return self.run(shlex.join(["env", *assignments, *sbatch, *map(str, arguments)]))

    def fact(self, job, name):
        return self.run(f"scontrol show job {job}").partition(f" {name}=")[2].split()[0]

    def log(self, job):
        path = self.checkout / f"slurm-{job}.out"
        return path.read_text() if path.exists() else ""

    def wait_until(self, job, condition, what):
        def holds():
            state = self.fact(job, "JobState")
            if not (result := condition()):
                assert state not in ("FAILED", "TIMEOUT", "COMPLETED"), self.log(job)
            return result

        wait_for(holds, f"job {job} {what}", 400)

    def wait_for_end(self, job, state="COMPLETED"):
        self.wait_until(job, lambda: self.fact(job, "JobState") == state, f"to be {state}")


@contextmanager
def slurm_cluster(root, *, has_gpus=True):
    checkout = root / "checkout"
    checkout.mkdir()
    for name, target in {".venv": Path(sys.prefix), "cluster": ROOT / "cluster", "deploy": ROOT / "deploy"}.items():
        (checkout / name).symlink_to(target)
    (checkout / "slurm.conf").write_text(SLURM_CONF if has_gpus else re.sub(r"Gres\w*=gpu\S*", "", SLURM_CONF))
    if has_gpus:
        (checkout / "gres.conf").write_text("Name=gpu File=/run/gpu[0-1]\n")
    (checkout / "munge.key").write_bytes(os.urandom(128))
    (checkout / "munge.key").chmod(0o600)

    with network(root, ["login", "node1", "node2"], new_key(root / "key"), [ROOT, checkout]) as (login, *nodes):
        slurm = Slurm(checkout, login, nodes)
        for machine in (login, *nodes):
            slurm.run("mkdir /run/munge /tmp/slurm-state /tmp/slurm-spool && chmod 1777 /tmp", machine)
            files = f"--key-file={checkout}/munge.key --log-file=/tmp/munge.log --seed-file=/tmp/munge.seed"
            slurm.run(f"munged --force {files}", machine)
            slurm.run("mknod /run/gpu0 c 1 3 && mknod /run/gpu1 c 1 5", machine)
            slurm.run("slurmctld" if machine is login else "slurmd", machine)
        wait_for(lambda: slurm.run("sinfo --noheader --partition=shared --format=%D%t") == "2idle", "the nodes", 60)
        yield slurm
