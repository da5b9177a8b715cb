"""Submits a study's shards as a Slurm array, through submitit, and asks what has become of them."""

import json
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from optbench.cli.exits import CommandError, UsageError
from optbench.cli.shards import run_shard
from optbench.client.transfer import read_header
from optbench.errors import OptbenchError
from optbench.schema import typed
from optbench.schema.transfer import SUFFIX, Shard
from optbench.views.wording import Json

DEFAULTS = {"time": 60, "requeue": True}
SUBMITITS = {"timeout_min": ("time", "{}"), "mem_gb": ("mem", "{}G"), "name": ("job_name", "{}")}
OURS = {"array", "output", "error", "signal", "wrap", "chdir"}
ONLY_ONE = {"nodes", "ntasks", "ntasks_per_node", "tasks_per_node"}
MAX_REQUEUES = 1000  # a shard asks for one only if it has got further


class Options:
    """Reads `partition=gpu:time=2:00:00`. All but a few names are those of `sbatch`'s options."""

    def __init__(self, text: str) -> None:
        try:
            given = typed.mapping_texts(text) if text.strip() else {}
        except ValueError as error:
            raise UsageError(f"--slurm: {error}") from None
        self.sbatch: dict[str, Any] = dict(DEFAULTS)
        for spelled, value in given.items():
            name = spelled.lower().lstrip("-").replace("-", "_").removeprefix("slurm_")
            if not (name.isidentifier() and value.isprintable()):
                raise UsageError(f"--slurm: {spelled[:40]!r} cannot be passed to sbatch")
            if name in OURS or (name in ONLY_ONE and value != "1"):
                raise UsageError(f"--slurm: leave out {name}, which optbench sets for each shard")
            name, form = SUBMITITS.get(name, (name, "{}"))
            self.sbatch[name] = value.lower() == "true" or form.format(value)
            if value.lower() == "false" or name in ONLY_ONE:
                del self.sbatch[name]
        self.shards, self.at_once = map(self._take_count, ("shards", "array_parallelism"))
        self.is_local = self.sbatch.pop("local", False) is True

    def _take_count(self, name: str) -> int | None:
        text = self.sbatch.pop(name, None)
        if text is not None and not (str(text).isdecimal() and 0 < len(text) < 9 and int(text)):
            raise UsageError(f"--slurm: {name} must be a whole number, from 1")
        return text and int(text)


class ShardTask:
    """Runs one shard on a compute node. At its time limit, submitit queues it again."""

    def __init__(self, request: Json, shard: Shard, path: Path, workers: int | None) -> None:
        self._request, self._shard, self._path, self._workers = request, shard, path, workers
        self._had = 0

    def __call__(self) -> None:
        self._had = self._count_saved()
        try:
            run_shard(
                lambda client: client.compare(wait=False, **self._request),
                *(self._shard, self._path, self._workers),
            )
        except (CommandError, OptbenchError) as error:
            raise SystemExit(f"optbench: {error}") from None  # its log needs no traceback

    def checkpoint(self) -> Any:
        from submitit.helpers import DelayedSubmission

        if self._count_saved() > self._had:
            return DelayedSubmission(self)
        raise SystemExit("no job ended within the time limit; raise it, as in --slurm time=8:00:00")

    def _count_saved(self) -> int:
        header = read_header(self._path)
        return header.jobs if header else 0


class Array:
    """The shards of one study, in a folder that every node can reach."""

    def __init__(self, folder: Path, total: int, options: Options) -> None:
        self.folder, self._options = folder, options
        self.shards = [Shard(number, total) for number in range(1, total + 1)]
        self._logs, self._record = folder / "logs", folder / "jobs.json"
        stored = json.loads(self._record.read_text()) if self._record.exists() else {}
        self.job_ids: dict[Shard, str] = {Shard.read(name): stored[name] for name in stored}

    def file(self, shard: Shard) -> Path:
        return self.folder / f"shard-{shard.number}-of-{shard.total}{SUFFIX}"

    def log(self, shard: Shard) -> Path:
        return self._logs / f"{self.job_ids[shard]}_0_log.out"

    def submit(self, request: Json, shards: list[Shard], workers: int | None) -> None:
        from submitit.core.utils import FailedJobError

        executor = self._executor()
        try:
            with executor.batch():
                tasks = (ShardTask(request, each, self.file(each), workers) for each in shards)
                jobs = list(map(executor.submit, tasks))
        except FailedJobError as error:
            raise UsageError(f"Slurm refused the shards: {error}") from None
        self.job_ids |= {shard: job.job_id for shard, job in zip(shards, jobs, strict=True)}
        self._record.write_text(json.dumps({str(n): id for n, id in self.job_ids.items()}))

    def states(self) -> dict[Shard, str]:
        """Give the state of each shard that still waits or runs."""
        listed = self._processes() if self._options.is_local else self._queued()
        return {shard: listed[id] for shard, id in self.job_ids.items() if id in listed}

    def cancel_command(self) -> str:
        ids = [self.job_ids[shard] for shard in self.states()]
        arrays = dict.fromkeys(job_id.partition("_")[0] for job_id in ids)
        return " ".join(["kill" if self._options.is_local else "scancel", *arrays])

    def _executor(self) -> Any:
        import submitit

        options = self._options
        executor: Any
        if options.is_local:
            executor = submitit.LocalExecutor(self._logs, max_num_timeout=MAX_REQUEUES)
            executor.update_parameters(timeout_min=1 << 20, stderr_to_stdout=True)
            return executor
        if not shutil.which("srun"):
            raise UsageError("Slurm's srun is not here. Use --slurm on a cluster's login node")
        # Since Slurm 22.05, srun does not take this from sbatch.
        cores = options.sbatch.get("cpus_per_task")
        executor = submitit.SlurmExecutor(self._logs, max_num_timeout=MAX_REQUEUES)
        executor.update_parameters(
            job_name="optbench",
            stderr_to_stdout=True,
            array_parallelism=options.at_once or len(self.shards),
            srun_args=[f"--cpus-per-task={cores}"] if cores else [],
            additional_parameters=options.sbatch,
        )
        return executor

    def _queued(self) -> dict[str, str]:
        """Ask `squeue`, since submitit's `sacct` needs accounting."""
        command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i %T %r"]
        try:
            answer = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60)
        except (OSError, subprocess.SubprocessError):  # a busy Slurm may not answer
            return dict.fromkeys(self.job_ids.values(), "unknown")
        rows = (line.split(maxsplit=2) for line in answer.stdout.splitlines())
        return {
            job_id: state.lower() + ("" if reason == "None" else f" ({reason})")
            for job_id, state, reason in rows
        }

    def _processes(self) -> dict[str, str]:
        found = {}
        for job_id in filter(str.isdecimal, self.job_ids.values()):
            with suppress(psutil.Error):
                if str(self._logs) in psutil.Process(int(job_id)).cmdline():
                    found[job_id] = "running"
        return found
