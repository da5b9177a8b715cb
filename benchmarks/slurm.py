"""Runs a study through a real Slurm, disturbs each shard, and compares with the whole study.

One shard is killed and requeued, one is warned of its time limit, and one is preempted. The command
that follows them gets Ctrl-C, and is run again.

It needs root, and Debian's slurmctld, slurmd, slurm-client and munge. Its Slurm has one node, lives
in a temporary folder, and runs in namespaces of its own, so nothing else can reach it.

    python -m benchmarks.slurm
"""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from harness.processes import OPTBENCH, wait_until
from harness.transfers import TIMES, without
from optbench.client.transfer import read_header

STUDY = "compare sgd adam lion --dataset mnist-mini --epochs 8 --trials 4 --seeds 3 --workers 1"
STUDY += " --device cpu"
CONFIGURATION = """\
ClusterName=optbench
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=5
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
MailProg=/bin/true
ReturnToService=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=main Nodes={host} Default=YES
PartitionName=urgent Nodes={host} PriorityTier=2
"""


def call(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@contextmanager
def slurm(home):
    call("ip", "link", "set", "lo", "up")
    call("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # or the resolver finds no IPv4
    host = socket.gethostname().partition(".")[0]
    (home / "slurm.conf").write_text(CONFIGURATION.format(host=host, home=home))
    (home / "munge.key").touch(0o600)
    (home / "munge.key").write_bytes(os.urandom(128))
    os.environ["SLURM_CONF"] = str(home / "slurm.conf")
    names = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    files = (f"--{option}={home}/munge.{name}" for option, name in names.items())
    with ExitStack() as daemons, (home / "daemons.log").open("w") as log:
        for command in ["munged", "-F", "-f", *files], ["slurmctld", "-D"], ["slurmd", "-D"]:
            daemon = daemons.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            daemons.callback(daemon.terminate)
            wait_until((home / "munge.socket").exists, 10)
        try:
            wait_until(lambda: "idle" in call("sinfo", "--noheader"), 20, pause=0.5)
            yield
        except BaseException:
            print((home / "daemons.log").read_text()[-2000:], file=sys.stderr)
            raise


def kill_and_requeue(job_id):
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if process.name().startswith("python") and "submitit.core._submit" in process.cmdline():
                process.kill()
    call("scontrol", "requeue", job_id)


def warn_of_time_limit(job_id):
    call("scancel", "--signal=USR2", job_id)


def preempt(_):
    call("sbatch", "--partition=urgent", "--output=/dev/null", "--wrap=true")


def compare(home, *options):
    command = [OPTBENCH, *STUDY.split(), "--json", *map(str, options)]
    variables = os.environ | {"OPTBENCH_HOME": str(home)}
    return subprocess.Popen(command, env=variables, stdout=subprocess.PIPE)


def ranking_of(process):
    found = json.loads(process.communicate()[0])
    assert process.returncode == 0
    return without(found, TIMES)


def main():
    for name in [name for name in os.environ if name.startswith("OPTBENCH_")]:
        del os.environ[name]
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # one thread, in Slurm and outside it
    with tempfile.TemporaryDirectory() as name, slurm(home := Path(name)):
        os.environ["TMPDIR"] = name  # a killed shard leaves its scratch folder
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` ignores it
        began, folder = time.monotonic(), home / "shards"
        options = "--slurm", "partition=main:time=10", "--output", folder
        sharded = compare(home / "a", *options)
        wait_until((folder / "jobs.json").exists, 30)
        array = call("squeue", "--noheader", "--format=%F").split()[0]
        troubles = {0: kill_and_requeue, 1: warn_of_time_limit, 2: preempt}
        files = [folder / f"shard-{task + 1}-of-3.optbench" for task in troubles]
        for task, trouble in troubles.items():
            wait_until(lambda file=files[task]: getattr(read_header(file), "jobs", 0), 300)
            trouble(f"{array}_{task}")
        sharded.send_signal(signal.SIGINT)
        assert sharded.wait() == 130
        joined = ranking_of(compare(home / "a", *options))
        print(f"{call('sinfo', '--version').strip()}: 3 shards in {time.monotonic() - began:.0f} s")
        for task, trouble in troubles.items():
            log = (folder / "logs" / f"{array}_{task}_0_log.out").read_text()
            saved, total = re.search(r"has (\d+) job", log), read_header(files[task]).jobs
            assert saved and int(saved[1]) < total, log
            print(f"After {trouble.__name__}, a shard went on from {saved[1]} of {total} jobs.")
        whole = ranking_of(compare(home / "b"))
    differing = [name for name in whole if whole[name] != joined[name]]
    assert not differing, {name: (whole[name], joined[name]) for name in differing}
    print("Times and ids aside, the joined study equals the whole one in every field:")
    for entry in whole["entries"]:
        print(
            entry["rank"], entry["name"], entry["val_accuracy"]["mean"], entry["val_loss"]["mean"]
        )


if __name__ == "__main__":
    if os.getpid() != 1:  # every process in the namespace ends when its first one does
        namespaces = ["--net", "--pid", "--mount-proc", "--kill-child"]
        os.execvp("unshare", ["unshare", *namespaces, sys.executable, "-m", "benchmarks.slurm"])
    main()
