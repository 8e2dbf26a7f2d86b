"""A real Slurm of one node and two made-up GPUs, as .ci/install-slurm unpacks it."""

import os
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.namespaces import is_loopback_only
from tests.support.needs import TOOLS, need
from tests.support.servers import Servers

ROOT = TOOLS / "slurm/usr"

_CONFIG = """
ClusterName=tests
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
PluginDir={plugins}
AuthType=auth/munge
# A requeued job waits until its last credential has expired.
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmdLogFile={folder}/steps.log
MailProg=/bin/true
MessageTimeout=60
BatchStartTimeout=120
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=16 RealMemory=100000 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def jobs():
    """The state of each job and task that waits or runs."""
    lines = ask("squeue", "--array", "--noheader", "--format=%i %T").splitlines()
    return dict(line.split() for line in lines)


@pytest.fixture
def slurm(private_network, monkeypatch):
    """Its servers. Slurm's commands are put on PATH, and reach only this cluster."""
    need((ROOT / "bin/sbatch").exists(), "Slurm is not installed; .ci/run shows how to install it")
    assert is_loopback_only()  # Its daemons listen on every interface.
    [plugins] = ROOT.glob("lib/*/slurm-wlm")
    host = socket.gethostname().partition(".")[0]
    with tempfile.TemporaryDirectory() as name, Servers(Path(name)) as servers:
        folder = servers.folder
        folder.chmod(0o755)  # munged insists that anyone can reach its socket.
        config = _CONFIG.format(host=host, folder=folder, plugins=plugins)
        (folder / "slurm.conf").write_text(config, encoding="utf-8")
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/card[0-1]\n", encoding="utf-8")
        # Slurm sets CUDA_VISIBLE_DEVICES only for cards that are devices.
        (folder / "card0").symlink_to("/dev/null")
        (folder / "card1").symlink_to("/dev/zero")
        (folder / "spool").mkdir()
        environment = servers.mark | {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "PATH": f"{ROOT}/bin:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": f"{plugins}:{plugins.parent}",
        }
        for variable, value in environment.items():
            monkeypatch.setenv(variable, value)

        ask(ROOT / "sbin/mungekey", "--create", f"--keyfile={folder}/munge.key")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        munged = [ROOT / "sbin/munged", "--foreground", f"--socket={folder}/munge.socket", *files]
        servers.start("munged", *munged)
        servers.wait_for((folder / "munge.socket").exists)
        servers.start("slurmctld", ROOT / "sbin/slurmctld", "-D")
        servers.start("slurmd", ROOT / "sbin/slurmd", "-D", "-d", ROOT / "sbin/slurmstepd")
        state = ["sinfo", "--noheader", "--format=%T"]
        servers.wait_for(lambda: subprocess.run(state, capture_output=True).stdout == b"idle\n")
        yield servers
