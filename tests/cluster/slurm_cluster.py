"""A real two-node SLURM cluster with make-believe GPUs, in a network namespace that has only loopback."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "nsenter", "ip")
SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"

CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={root}/munge.socket
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool/%n
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/%n.pid
SlurmctldLogFile={root}/slurmctld.log
SlurmdLogFile={root}/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
JobAcctGatherFrequency=task=1
MinJobAge=3600
KillWait=2
ReturnToService=2
GresTypes=gpu
NodeName=plain NodeHostname={host} NodeAddr=127.0.0.1 Port=17001 CPUs=2 RealMemory=20000 MemSpecLimit=2000
NodeName=graphic NodeHostname={host} NodeAddr=127.0.0.1 Port=17002 CPUs=2 RealMemory=20000 MemSpecLimit=2000 \
  Gres=gpu:mock:2,gpu:mock-80gb:2
PartitionName=main Nodes=plain,graphic Default=YES State=UP MaxTime=30
PartitionName=gpus Nodes=graphic State=UP MaxTime=30
"""


def why_unavailable():
    if absent := [name for name in PROGRAMS if not shutil.which(name, path=SEARCH_PATH)]:
        return f"needs {', '.join(absent)}: install Debian's slurmctld, slurmd, slurm-client, munge and iproute2"
    if os.geteuid() != 0 or subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        return "needs root, to run the daemons in a network namespace"
    return None


class Cluster:
    def __init__(self, root, namespace_pid):
        self.enter = ["nsenter", f"--net=/proc/{namespace_pid}/ns/net"]
        self.environment = {**os.environ, "SLURM_CONF": f"{root}/slurm.conf", "PATH": f"{root}/bin:{SEARCH_PATH}"}

    def start(self, *command, **options):
        return subprocess.Popen([*self.enter, *map(str, command)], text=True, **{"env": self.environment, **options})

    def ask(self, *command):
        return self.start(*command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).communicate()[0]

    def jobs(self, folder):
        """What `scontrol show job` says of every job that was submitted from this folder."""
        lines = self.ask("scontrol", "--oneliner", "show", "job").splitlines()
        jobs = (dict(word.split("=", 1) for word in line.split() if "=" in word) for line in lines)
        return [job for job in jobs if job.get("WorkDir") == str(folder)]


def wait_for(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return found


@contextmanager
def running_cluster(root):
    _write_files(root)
    holder = subprocess.Popen(
        ["unshare", "--net", "sh", "-c", "echo ready; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    holder.stdout.readline()
    cluster, daemons = Cluster(root, holder.pid), [holder]
    try:
        cluster.ask("ip", "link", "set", "lo", "up")
        # Without a second address, getaddrinfo takes the machine to have no IPv4 at all.
        cluster.ask("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        munge = (f"--{name}={root}/munge.{name}" for name in ("socket", "key-file", "pid-file", "seed-file"))
        daemons.append(cluster.start("munged", "--foreground", "--force", *munge, **quiet))
        wait_for((root / "munge.socket").exists, "munged")
        daemons.append(cluster.start("slurmctld", "-D", **quiet))
        daemons += [cluster.start("slurmd", "-D", "-N", node, **quiet) for node in ("plain", "graphic")]
        wait_for(
            lambda: cluster.ask("sinfo", "-h", "-p", "main", "-o", "%D %t").split() == ["2", "idle"], "the nodes", 60
        )
        yield cluster
    finally:
        if len(daemons) > 2:
            cluster.ask("scancel", "--me")
            with suppress(AssertionError):
                wait_for(lambda: not cluster.ask("squeue", "-h"), "the jobs to end", 20)
        for daemon in reversed(daemons):
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(daemon.pid).children(recursive=True):
                    child.kill()
            daemon.kill()
            daemon.wait()


def _write_files(root):
    for folder in ("state", "spool", "bin"):
        (root / folder).mkdir()
    (root / "slurm.conf").write_text(CONFIG.format(root=root, host=socket.gethostname().partition(".")[0]))
    for index, device in enumerate(("zero", "full", "random", "urandom")):
        (root / f"gpu{index}").symlink_to(f"/dev/{device}")
    kinds = {"mock": "0-1", "mock-80gb": "2-3"}
    lines = (f"NodeName=graphic Name=gpu Type={kind} File={root}/gpu[{files}]\n" for kind, files in kinds.items())
    (root / "gres.conf").write_text("".join(lines))
    (root / "munge.key-file").write_bytes(os.urandom(128))
    (root / "munge.key-file").chmod(0o600)
    # Snakemake's job step plugin removes SLURM_CONF before it calls srun.
    (root / "bin/srun").write_text(f'#!/bin/sh\nSLURM_CONF={root}/slurm.conf exec {shutil.which("srun")} "$@"\n')
    (root / "bin/srun").chmod(0o755)
