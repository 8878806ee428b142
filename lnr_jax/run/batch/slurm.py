"""A batch as a SLURM array, through submitit."""

import getpass
import os
import shutil
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import submitit

from lnr_jax.errors import InputError
from lnr_jax.run.batch import worker
from lnr_jax.run.batch.jobs import Job, equal_parts
from lnr_jax.run.batch.local import ATTEMPTS
from lnr_jax.run.batch.options import Slurm
from lnr_jax.run.batch.worker import Reply
from lnr_jax.run.fingerprint import digest
from lnr_jax.run.process import interruptible, set_up_process, unless_stopping

_REQUEUES = 20  # of a task that reaches its time limit
_LONGEST_PAUSE = 30  # seconds between looks at the queue
_SILENT_LOOKS = 20  # in a row, after which the controller is given up
_WARNING_SECONDS = 90  # that a task gets before its time limit
_INTERRUPTED = 130
# Variables that the user or the site has set, and that do not describe a running job.
_SETTINGS = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SBATCH_", "SUBMITIT_PREEMPT_SIGNAL")


class _Task(submitit.helpers.Checkpointable):
    """Queued again after pre-emption or at its time limit. The jobs' folders say what is left."""

    def __call__(self, groups: list[list[Job]], device: str) -> list[Reply]:
        set_up_process()
        time_is_up = signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"]
        requeue: Any = signal.getsignal(time_is_up)  # submitit's handler
        signal.signal(time_is_up, unless_stopping(requeue))
        try:
            with interruptible():  # pre-emption sends SIGTERM, which submitit would ignore
                return [reply for group in groups for reply in worker.fit(group, device=device)]
        except KeyboardInterrupt:
            raise SystemExit(_INTERRUPTED) from None


def _flags(options: Slurm) -> dict[str, Any]:
    """The options of sbatch that `slurm.sbatch` adds, replaces, or removes with `false`."""
    flags: dict[str, Any] = {"requeue": True, "gpus-per-node": options.gpus or False}
    if not options.memory_flags():
        flags["mem"] = f"{options.memory_gb}G"
    flags |= options.flags()
    if flags.get("no-requeue") or not flags["requeue"]:
        # Such a task cannot queue itself again, so it saves and ends, and the launcher submits what is left.
        flags |= {"requeue": False, "signal": f"TERM@{_WARNING_SECONDS}"}
    return {flag: value for flag, value in flags.items() if value is not False}


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """Tasks that are submitted from inside a job must not inherit its memory, cores and task count."""
    if "SLURM_JOB_ID" not in os.environ:
        yield
        return
    settings = {name: value for name, value in os.environ.items() if name.startswith(_SETTINGS)}
    with submitit.helpers.clean_env():
        os.environ.update(settings)
        yield


def _logged(job: Job) -> int:
    return job.log.stat().st_size if job.log.exists() else 0


class Cluster:
    """Tasks are known by a name that follows from the batch's folder, so a later launch finds them."""

    def __init__(self, options: Slurm, out: Path, say: Callable[[str], None]) -> None:
        if not shutil.which("sbatch"):
            raise InputError("there is no sbatch on this machine. Run the batch on the cluster, or here with --local.")
        if set(str(out)) & set("%\\\r\n"):
            raise InputError(f"SLURM cannot write its logs under {out}, since it would read % or \\ as a pattern.")
        self._options, self._folder, self._say = options, out / "slurm", say
        self.name = f"lnr-jax-{digest(out.resolve())[:8]}"

    def _looks(self) -> Iterator[None]:
        """Until no task is left. It asks squeue, since submitit's own test needs accounting to see a dead task."""
        command = ["squeue", "--noheader", "--all", f"--user={getpass.getuser()}", f"--name={self.name}", "--format=%i"]
        pause, silent = 1.0, 0
        while (queue := subprocess.run(command, capture_output=True, text=True)).returncode or queue.stdout.strip():
            if (silent := silent + 1 if queue.returncode else 0) > _SILENT_LOOKS:
                raise InputError(f"squeue does not answer: {queue.stderr.strip()}")
            yield
            time.sleep(pause := min(_LONGEST_PAUSE, 1.1 * pause))

    def wait_for_earlier_tasks(self) -> None:
        for look, _ in enumerate(self._looks()):
            if not look:
                self._say(f"Waiting for the tasks of an earlier launch. To end them: scancel --name {self.name}")

    def _submit(self, tasks: list[list[list[Job]]]) -> list[Any]:
        options, executor = self._options, submitit.SlurmExecutor(self._folder, max_num_timeout=_REQUEUES)
        executor.update_parameters(
            job_name=self.name, partition=options.partition, time=options.minutes, cpus_per_task=options.cpus,
            array_parallelism=options.tasks, signal_delay_s=_WARNING_SECONDS, wckey=None, stderr_to_stdout=True,
            srun_args=[f"--cpus-per-task={options.cpus}"], additional_parameters=_flags(options),
        )  # fmt: skip
        try:
            with _outside_any_job():
                return executor.map_array(_Task(), tasks, ["gpu" if options.gpus else "auto"] * len(tasks))
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"SLURM refused the jobs: {str(error).strip()}") from None

    def run(self, groups: list[list[Job]]) -> Iterator[tuple[Job, Reply]]:
        """Yield the jobs' replies as they finish. What a dead task left undone is submitted again."""
        deaths = Counter[str]()
        while groups:
            tasks = equal_parts(groups, min(len(groups), self._options.tasks))
            left = {job.name: job for group in groups for job in group}
            logged, submitted = {name: _logged(job) for name, job in left.items()}, self._submit(tasks)
            self._say(
                f"Submitted {len(tasks)} task{'s' * (len(tasks) > 1)}, with logs in {self._folder}. To end them, end "
                f"this command and then run: scancel --name {self.name}"
            )
            for _ in chain(self._looks(), [None]):
                yield from ((left.pop(name), Reply()) for name, job in list(left.items()) if job.record())
            for task, own in zip(submitted, ([*chain(*own)] for own in tasks), strict=True):
                task.paths.submitted_pickle.unlink(missing_ok=True)  # it holds a copy of each split's rows
                if task.paths.result_pickle.exists() and task.exception() is None:
                    replies = zip(own, task.result(), strict=True)
                    yield from ((left.pop(job.name), reply) for job, reply in replies if job.name in left)
                else:  # the blame goes to the jobs that it had begun
                    undone = [job.name for job in own if job.name in left]
                    deaths.update([name for name in undone if _logged(left[name]) > logged[name]] or undone)
            lost = Reply(
                f"its task ended early {ATTEMPTS} times, as happens when memory runs out or the cluster cancels it. "
                f"See the logs in {self._folder}. The same command resumes it."
            )
            yield from ((left.pop(name), lost) for name in list(left) if deaths[name] >= ATTEMPTS)
            groups = [[job] for job in sorted(left.values(), key=lambda job: deaths[job.name])]
