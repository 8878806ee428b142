"""Running a config: reading its data, fitting, and keeping the result in a folder."""

import operator
import os
import tempfile
from collections.abc import Callable, Hashable
from contextlib import ExitStack, suppress
from pathlib import Path

import jax

from lnr_jax.data.expressions import exclude_and_derive
from lnr_jax.data.sources import Source, hash_source, open_table
from lnr_jax.data.stored import store_table
from lnr_jax.data.table import Table
from lnr_jax.devices import current_device, use_device
from lnr_jax.errors import InputError, blame
from lnr_jax.family import Study
from lnr_jax.inference.checkpoints import Checkpoints
from lnr_jax.inference.cohort import on_its_own
from lnr_jax.inference.mesh import from_first_process, make_mesh, same_in_all_processes
from lnr_jax.inference.names import refuse_equal_rows
from lnr_jax.inference.progress import Progress
from lnr_jax.results.findings import make_result, versions
from lnr_jax.results.folder import KeptAsideError, check_folder, claimed, lacks_report, read_record
from lnr_jax.run.config import Config
from lnr_jax.run.fingerprint import digest, fingerprint
from lnr_jax.run.fit import Fit, load
from lnr_jax.run.simulation import simulate


def _open_study(config: Config, source: Source | Table | None) -> tuple[Table, Study]:
    if source is not None:
        table = open_table(source, config.data)
    elif config.data.simulate:
        table = Table.from_frame(simulate(config.model, data=config.data)[0], "SIMULATED data")
    else:
        raise InputError("there are no data. Name a file here, or with --data.", ("data", "file"))
    exclude_and_derive(table, config.data)
    study = config.family.study(table, config.data, config.model, config.inference)
    refuse_equal_rows(study.outline())
    return table, study


def check_config(config: Config, source: Source | Table | None = None, *, here: bool) -> Hashable | None:
    """Everything short of fitting, with the devices if it is to be fitted `here`. Returns the model's form."""
    with use_device(config.inference.device if here else "auto"):
        if here:
            make_mesh(config.inference)
        return _open_study(config, config.data.file if source is None else source)[1].model().form()


def run_config(
    config: Config, source: Source | Table | None, progress: Progress, checkpoints: Checkpoints | None = None
) -> Fit:
    with use_device(config.inference.device):
        with progress.phase("data"):
            table, study = _open_study(config, source := config.data.file if source is None else source)
            stored = store_table(table)
        audit = [*table.audit(), *study.audit()]
        progress.say("\n".join(audit))
        named = config.data.file if isinstance(source, Table) else source
        file = Path(named).expanduser().absolute() if isinstance(named, str | Path) else None
        sections = {"data": study.data.model_copy(update={"file": file}), "model": study.options}
        record = {
            "config": config.model_copy(update=sections).model_dump(mode="json"),
            "data": {"sha256": table.sha256, "rows": len(table), "left_out": table.left_out, "audit": audit},
        }
        findings = study.run(progress, checkpoints or Checkpoints(progress))
        fit = make_result(Fit, findings, record, progress.seconds, stored)
        fit.run["warnings"] = [*table.doubts, *fit.run["warnings"]]
        try:
            with progress.phase("verdict"):
                fit = fit.with_checks()
        except Exception as error:  # the checks must not cost the fit
            cause = str(error) if isinstance(error, InputError) else repr(error)
            fit.run["warnings"] = [*fit.run["warnings"], f"The fit to the data could not be checked: {cause}"]
        fit.run["seconds"]["verdict"] = round(progress.seconds["verdict"], 3)
        return fit


def _save(fit: Fit, folder: Path, overwrite: bool) -> None:
    """A folder that has filled up, or gone away, must not cost the fit."""
    try:
        fit.save(folder, overwrite=overwrite)
    except KeptAsideError:
        raise
    except (OSError, InputError) as error:
        problem = f"cannot write to {folder}: {error.strerror}." if isinstance(error, OSError) else str(error)
        with suppress(OSError, InputError):
            fit.save(spare := Path(tempfile.mkdtemp(prefix="lnr-jax-fit-")))
            problem += f" The new fit is whole in {spare}."
        raise InputError(problem) from None


def _in_first_process(work: Callable[[], object]) -> None:
    """The others wait for it here, and all stop together, since any that went on would wait for ever."""

    def outcome() -> bytes:
        try:
            work()
        except InputError as error:
            return str(error).encode()
        return b""

    if problem := from_first_process(outcome):
        raise InputError(problem.decode())


def _open_earlier(folder: Path, progress: Progress) -> Fit:
    """The same config can mean another model in another release, whose defaults differ."""
    fit = load(folder)
    if (release := fit.run["versions"]["lnr-jax"]) != versions()["lnr-jax"]:
        raise InputError(
            f"{folder} holds a fit of this config and these data by lnr_jax {release}, whose defaults may differ. "
            "Choose another folder, or replace it with --overwrite."
        )
    progress.announce(f"{folder} holds this very fit already. --overwrite runs it again.")
    if lacks_report(folder):
        progress.announce("Finishing its report.")
        _save(fit, folder, overwrite=True)
    return fit


def fit_into(
    folder: Path, config: Config, source: Source | Table | None, progress: Progress, *, overwrite: bool,
    inputs: str = "",
) -> Fit:  # fmt: skip
    """Fit with checkpoints, and save. Without `overwrite`, a finished fit of the same inputs is opened instead.

    `inputs` is the fingerprint, if the caller has its own, as it must if it has opened the table.
    """
    source, options = config.data.file if source is None else source, config.inference
    with blame(*(("data", "file") if source is config.data.file else ())):
        inputs = inputs or fingerprint(config, "" if source is None else hash_source(source))
    files = [Path(file) for file in (source, config.data.file) if isinstance(file, str | os.PathLike)]
    with use_device(options.device), ExitStack() as held:
        key = digest(inputs, versions(), current_device().platform, options.devices == "all" and jax.device_count())
        shared = options.devices == "all" and jax.process_count() > 1
        if shared and not same_in_all_processes(key.encode()):
            raise InputError("the processes were given different configs, data or versions.")
        as_writer = _in_first_process if shared else operator.call
        as_writer(lambda: held.enter_context(claimed(folder)))
        seconds = None if shared and jax.process_index() else options.checkpoint_seconds
        checkpoints = Checkpoints(progress, folder, key, seconds, shared=shared)
        if not (overwrite or shared) and read_record(folder).get("inputs") == inputs:
            checkpoints.discard()
            return _open_earlier(folder, progress)
        as_writer(lambda: check_folder(folder, files, overwrite=overwrite))

        def keep(fit: Fit) -> None:
            with on_its_own():
                _save(fit, folder, overwrite)
            checkpoints.discard()

        try:
            fit = run_config(config, source, progress, checkpoints)
            fit.run.update(inputs=inputs, resumed=checkpoints.resumed)
            as_writer(lambda: keep(fit))  # a process that ended early would soon take the others down with it
        except BaseException:
            checkpoints.flush()
            raise
        return fit
