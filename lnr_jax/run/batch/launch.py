"""Running a batch: checking every job, fitting what is missing, and gathering the results."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from lnr_jax.errors import InputError
from lnr_jax.inference.checkpoints import PREFIX
from lnr_jax.inference.options import TOGETHER
from lnr_jax.inference.progress import Progress
from lnr_jax.results.folder import claimed
from lnr_jax.run.batch import worker
from lnr_jax.run.batch.jobs import BatchFile, Job, equal_parts
from lnr_jax.run.batch.local import CPU_ONLY, Workers, environments, visible_gpus
from lnr_jax.run.batch.outputs import refuse_inputs_among_outputs, refuse_other_tables
from lnr_jax.run.batch.tables import FAILED, WAITING, BatchResult, gather
from lnr_jax.run.batch.worker import Reply

_CHECKED_AT_ONCE = 10
_CHECKPOINTS = f"{PREFIX}*.npz*"


def _in_groups(jobs: list[Job], most: int) -> list[list[Job]]:
    """Split jobs into groups of nearly equal size, since each size is compiled."""
    return equal_parts(jobs, -(-len(jobs) // most))


def _wants_cpu(job: Job) -> bool:
    return job.file is not None and job.file.config.inference.device == "cpu"


def _check(
    jobs: list[Job], workers: Workers, problems: dict[str, str], progress: Progress, *, here: bool
) -> list[list[Job]]:
    """The jobs that pass, by form. The others go into `problems`."""
    forms: dict[str, str] = {}
    with progress.phase("checks", total=len(jobs)):
        groups = _in_groups(jobs, min(_CHECKED_AT_ONCE, -(-len(jobs) // len(workers))))
        for job, reply in workers.run(partial(worker.check, here=here), groups, progress.say):
            (problems if reply.problem else forms)[job.name] = reply.problem or reply.form
            progress.advance(1)
    by_form = defaultdict(list)
    for job in jobs:
        if job.name in forms:
            by_form[forms[job.name]].append(job)
    return list(by_form.values())


def _follow(replies: Iterator[tuple[Job, Reply]], total: int, problems: dict[str, str], progress: Progress) -> None:
    with progress.phase("jobs", total=total):
        for done, (job, reply) in enumerate(replies, 1):
            if record := job.record():
                state = "converged" if record["converged"] else "NOT CONVERGED"
                for stale in job.folder.glob(_CHECKPOINTS):  # of inputs that have since changed
                    stale.unlink(missing_ok=True)
            else:
                problems[job.name] = state = reply.problem or f"{job.folder} does not hold its fit."
                state = f"FAILED: {state}"
            progress.say(f"[{done}/{total}] {job.name}: {state}")
            progress.advance(1)


def batch(
    path: Path | str,
    out: Path | str | None = None,
    *,
    settings: Sequence[str] = (),
    workers: int | None = None,
    local: bool = False,
    dry_run: bool = False,
    progress: bool = True,
) -> BatchResult:
    """Run a batch file, as `lnr-jax batch` does. A job that fails is in the result, and raises nothing."""
    file, shown = BatchFile(path := Path(path), settings), Progress(show=progress)
    out, options = Path(out or path.with_name(f"{path.stem}-fits")).absolute(), file.options
    slurm, cluster = None if local else options.slurm, None
    with ExitStack() as held:
        if slurm and not dry_run:
            from lnr_jax.run.batch.slurm import Cluster

            cluster = Cluster(slurm, out, shown.say)
        if not dry_run:
            held.enter_context(claimed(out))
        if cluster:
            cluster.wait_for_earlier_tasks()
        jobs = file.jobs(out)
        refuse_inputs_among_outputs(file.inputs, jobs, out)
        refuse_other_tables(out)
        before = gather(jobs, {}, out)
        problems = dict(before.jobs["problem"][before.jobs["status"] == FAILED])
        statuses = zip(jobs, before.jobs["status"], strict=True)
        wanted = [job for job, status in statuses if status == WAITING or (status != FAILED and job.awaits_report())]
        if wanted and not dry_run:
            before.save()  # so that no stale row outlives a launch that is killed
            (out / "logs").mkdir(exist_ok=True)
        all_cpu = all(map(_wants_cpu, wanted))
        gpus = [] if slurm or all_cpu else visible_gpus()
        each = [CPU_ONLY] if slurm else environments(gpus, workers or options.workers)
        pool = held.enter_context(Workers([x | CPU_ONLY for x in each] if all_cpu else each))
        forms = _check(wanted, pool, problems, shown, here=not slurm) if wanted else []
        total, resuming = sum(map(len, forms)), sum(any(x.folder.glob(_CHECKPOINTS)) for form in forms for x in form)
        done = len(jobs) - total - len(problems)
        shown.say(
            f"Jobs: {len(jobs):,}. Done before: {done:,}. Failed the check: {len(problems):,}. To fit: {total:,}."
        )
        if dry_run:
            return gather(jobs, problems, out)
        for name, problem in problems.items():
            shown.say(f"FAILED {name}: {problem}")
        if resuming:
            shown.say(f"Resuming {resuming:,} from checkpoints, unless their inputs have changed.")
        groups = []
        for form in forms:
            on_gpu = (gpus or (slurm and slurm.gpus)) and not _wants_cpu(form[0])
            groups += _in_groups(form, min(options.together or (TOGETHER if on_gpu else 1), -(-total // len(pool))))
        try:
            if cluster:
                pool.close()
                _follow(cluster.run(groups), total, problems, shown)
            elif groups:
                fit = partial(worker.fit, device="gpu" if gpus else "auto")
                _follow(pool.run(fit, groups, shown.say), total, problems, shown)
        except KeyboardInterrupt:
            pool.close()
            with suppress(OSError, InputError):
                gather(jobs, problems, out).save()
            raise
        (result := gather(jobs, problems, out)).save()
        return result
