"""What a worker does with its jobs, on this machine or in a cluster's task. Only workers start JAX."""

import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from lnr_jax.errors import DeviceMemoryError, InputError
from lnr_jax.run.batch.jobs import Job
from lnr_jax.run.fingerprint import digest


class Reply(NamedTuple):
    problem: str = ""
    form: str = ""  # from a check: equal for jobs that share their compiled code


def log_of(job: Job) -> Path:
    return job.folder.parent / "logs" / f"{job.name}.txt"


def _problem(job: Job, error: Exception) -> str:
    if isinstance(error, InputError | OSError):
        return str(error)
    with suppress(OSError), log_of(job).open("a", encoding="utf-8") as log:
        traceback.print_exception(error, file=log)
    return f"{type(error).__name__}: {str(error)[:300]}"


def count_gpus() -> int:
    import jax

    return sum(device.platform == "gpu" for device in jax.local_devices())


def check(jobs: Sequence[Job], *, here: bool) -> list[Reply]:
    """`here` is whether they will run on this machine, and so need its devices."""
    from lnr_jax.run.fitting import check_config

    replies = []
    for job in jobs:
        assert job.file is not None
        options = job.file.config.inference
        try:
            with job.file.locating_errors():
                form = check_config(job.file.config, here=here)
            shares = form is not None and options.devices == 1
            replies.append(
                Reply(form=digest(form, options.method, options.chains, options.device) if shares else job.name)
            )
        except Exception as error:
            replies.append(Reply(_problem(job, error)))
    return replies


def _fit(job: Job, device: str) -> Exception | None:
    from lnr_jax.devices import use_device
    from lnr_jax.inference.progress import Progress
    from lnr_jax.run.fitting import fit_into

    assert job.file is not None
    try:
        with log_of(job).open("a", encoding="utf-8") as log, job.file.locating_errors(), use_device(device):
            (progress := Progress(show=True, log=log)).say(f"Started at {time.strftime('%Y-%m-%d %H:%M:%S')}")
            progress.say(
                fit_into(job.folder, job.file.config, None, progress, overwrite=True, inputs=job.inputs).verdict()
            )
    except Exception as error:
        return error
    return None


def fit(jobs: Sequence[Job], *, device: str) -> list[Reply]:
    """Jobs of one form, vmapped together. If they run out of memory, they go in halves."""
    from lnr_jax.inference.cohort import run_together

    wanted = [job for job in jobs if not job.record()]
    errors = run_together([partial(_fit, job, device) for job in wanted]) if wanted else []
    replies = {job.name: Reply(_problem(job, error)) for job, error in zip(wanted, errors, strict=True) if error}
    crowded = [job for job, error in zip(wanted, errors, strict=True) if isinstance(error, DeviceMemoryError)]
    if len(wanted) > 1:
        for half in (crowded[::2], crowded[1::2]):
            replies |= dict(zip((job.name for job in half), fit(half, device=device), strict=True))
    return [replies.get(job.name, Reply()) for job in jobs]
