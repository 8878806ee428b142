"""A batch as a SLURM array, through submitit."""

import getpass
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import submitit

from lnr_jax.errors import InputError
from lnr_jax.run.batch import worker
from lnr_jax.run.batch.jobs import Job, equal_parts
from lnr_jax.run.batch.local import ATTEMPTS, DIED
from lnr_jax.run.batch.options import Slurm
from lnr_jax.run.batch.worker import Reply
from lnr_jax.run.fingerprint import digest
from lnr_jax.run.process import set_up_process

_REQUEUES = 20  # of a task that reaches its time limit
_LONGEST_PAUSE = 30  # seconds between looks at the queue
_SILENT_LOOKS = 20  # in a row, after which the controller is given up


class _Task(submitit.helpers.Checkpointable):
    """Queued again after pre-emption or at its time limit. The jobs' folders say what is left."""

    def __call__(self, groups: list[list[Job]], device: str) -> list[Reply]:
        set_up_process()
        return [reply for group in groups for reply in worker.fit(group, device=device)]


def _logged(job: Job) -> int:
    return log.stat().st_size if (log := worker.log_of(job)).exists() else 0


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
            gpus_per_node=options.gpus or None, mem=f"{options.memory_gb}G", array_parallelism=options.tasks,
            wckey=None, stderr_to_stdout=True, srun_args=[f"--cpus-per-task={options.cpus}"],
            additional_parameters={flag: value for flag, value in options.sbatch.items() if value is not False},
        )  # fmt: skip
        try:
            return executor.map_array(_Task(), tasks, ["gpu" if options.gpus else "auto"] * len(tasks))
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"SLURM refused the jobs: {str(error).strip()}") from None

    def run(self, groups: list[list[Job]]) -> Iterator[tuple[Job, Reply]]:
        """As they finish. What a dead task left undone is submitted again."""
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
                if task.paths.result_pickle.exists() and task.exception() is None:
                    replies = zip(own, task.result(), strict=True)
                    yield from ((left.pop(job.name), reply) for job, reply in replies if job.name in left)
                else:  # the blame goes to the jobs that it had begun
                    undone = [job.name for job in own if job.name in left]
                    deaths.update([name for name in undone if _logged(left[name]) > logged[name]] or undone)
            lost = Reply(f"{DIED} See the logs in {self._folder}.")
            yield from ((left.pop(name), lost) for name in list(left) if deaths[name] >= ATTEMPTS)
            groups = [[job] for job in sorted(left.values(), key=lambda job: deaths[job.name])]
