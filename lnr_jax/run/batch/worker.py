"""What a worker does with its jobs, on this machine or in a cluster's task. Only workers start JAX."""

import gc
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from lnr_jax.data.sources import hash_source
from lnr_jax.data.table import Table
from lnr_jax.errors import DeviceMemoryError, InputError
from lnr_jax.run.batch.jobs import Job
from lnr_jax.run.batch.splits import copy_table
from lnr_jax.run.fingerprint import digest


class Reply(NamedTuple):
    problem: str = ""
    form: str = ""  # from a check: equal for jobs that share their compiled code
    unexpected: bool = False  # such as a fault of the device, which may outlast the job


def _own_table(job: Job) -> Table | None:
    """Return a copy of the job's table, or None if the job reads its file by itself."""
    return None if job.table is None else copy_table(job.table)


def _failure(job: Job, error: Exception) -> Reply:
    if isinstance(error, InputError | OSError):
        return Reply(str(error))
    with suppress(OSError), job.log.open("a", encoding="utf-8") as log:
        traceback.print_exception(error, file=log)
    return Reply(f"{type(error).__name__}: {str(error)[:300]}", unexpected=True)


def count_gpus() -> int:
    import jax

    from lnr_jax.devices import use_device

    with use_device("auto"):
        return sum(device.platform == "gpu" for device in jax.local_devices())


def check(jobs: Sequence[Job], *, here: bool) -> list[Reply]:
    """Check each job short of fitting it. `here` is whether they will run on this machine, and so need its devices."""
    from lnr_jax.run.fitting import check_config

    replies = []
    for job in jobs:
        assert job.file is not None
        options = job.file.config.inference
        try:
            with job.file.locating_errors():
                form = check_config(job.file.config, _own_table(job), here=here)
            shares = form is not None and options.devices == 1 and options.method not in ("numpyro", "variational")
            replies.append(
                Reply(form=digest(form, options.method, options.chains, options.device) if shares else job.name)
            )
        except Exception as error:
            replies.append(_failure(job, error))
    return replies


def _fit(job: Job, device: str) -> Exception | None:
    from lnr_jax.devices import use_device
    from lnr_jax.inference.progress import Progress
    from lnr_jax.run.fitting import fit_into

    assert job.file is not None
    config, source = job.file.config, job.file.config.data.file
    try:
        if source and job.table is None and hash_source(source) != job.data_hash:
            raise InputError(f"{source} has changed since the batch was launched. Run the batch again.")
        with job.log.open("a", encoding="utf-8") as log, job.file.locating_errors(), use_device(device):
            (progress := Progress(show=True, log=log)).say(f"Started at {time.strftime('%Y-%m-%d %H:%M:%S')}")
            stale = not job.record()
            fitted = fit_into(job.folder, config, _own_table(job), progress, overwrite=stale, inputs=job.inputs)
            progress.say(fitted.verdict())
    except Exception as error:
        return error
    return None


def fit(jobs: Sequence[Job], *, device: str) -> list[Reply]:
    """Jobs of one form, vmapped together. If they run out of memory, or fail for no stated cause, they go in halves."""
    from lnr_jax.inference.cohort import run_together

    wanted = [job for job in jobs if not job.record() or job.awaits_report()]
    errors = run_together([partial(_fit, job, device) for job in wanted]) if wanted else []
    replies = {job.name: _failure(job, error) for job, error in zip(wanted, errors, strict=True) if error}
    crowded = [
        job
        for job, error in zip(wanted, errors, strict=True)
        if error and (isinstance(error, DeviceMemoryError) or replies[job.name].unexpected)
    ]
    if crowded and len(wanted) > 1:
        del errors  # whose tracebacks hold the members' arrays
        gc.collect()
        for half in (crowded[::2], crowded[1::2]):
            replies |= dict(zip((job.name for job in half), fit(half, device=device), strict=True))
    return [replies.get(job.name, Reply()) for job in jobs]
