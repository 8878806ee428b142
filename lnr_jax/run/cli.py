"""The `lnr-jax` command. Heavy imports wait until the config has been read."""

import csv
import io
import os
import re
import shlex
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

from lnr_jax.errors import ConvergenceWarning, InputError, nearest
from lnr_jax.families import FAMILIES
from lnr_jax.files import replacing
from lnr_jax.results.folder import check_folder, claimed, read_record
from lnr_jax.run import outputs
from lnr_jax.run.config import ConfigFile, plain_validation, read_settings
from lnr_jax.run.outputs import Output, Outputs
from lnr_jax.run.process import interruptible, join_processes, set_up_process

BAD_INPUT, NOT_CONVERGED, INTERRUPTED = 2, 3, 130
TEMPLATES = [template for family in FAMILIES.values() for template in family.templates]
_TITLES = [family.title for family in FAMILIES.values()]
_HELP = f"""Fast fits of {", ".join(_TITLES[:-1])} and {_TITLES[-1]} models.

Start with: lnr-jax init {TEMPLATES[0]} study"""


class _Program(typer.Typer):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            # On Windows, Typer would expand a pattern such as --data 'raw/*.csv' into several arguments.
            return super().__call__(*args, windows_expand_args=False, **kwargs)
        except SystemExit as ending:
            if ending.code == INTERRUPTED:
                # All is saved. Threads that are still inside XLA would abort an orderly exit.
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(INTERRUPTED)
            raise


app = _Program(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

ConfigPath = Annotated[Path, typer.Argument(metavar="CONFIG", help="A YAML config.", show_default=False)]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change an option, as in inference.chains=8.")
]
FitPath = Annotated[Path, typer.Argument(metavar="FIT", help="The folder of a fit.", show_default=False)]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier result.")]


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(BAD_INPUT) from None


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        with interruptible():
            yield
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command resumes from what was saved.", err=True)
        raise typer.Exit(INTERRUPTED) from None


def _spare_gpus(*devices: str) -> None:
    """Call it before JAX is imported, which would take a GPU's memory even to compute on the CPU."""
    if "cpu" in devices:
        os.environ.setdefault("JAX_PLATFORMS", "cpu")


def _device_of(fit: Path) -> str:
    with suppress(KeyError, TypeError):  # opening the fit says what is wrong with it
        return read_record(fit)["config"]["inference"]["device"]
    return "auto"


def _parts_of(*fits: Path) -> list[Path]:
    return [fit / name for fit in fits for name in read_record(fit).get("files", []) if name != "report.html"]


def _for_the_shell(text: str) -> str:
    """Windows's cmd.exe would keep single quotes as part of the name."""
    if sys.platform == "win32":
        return text if re.fullmatch(r"[\w.:\\/-]+", text) else f'"{text}"'
    return shlex.quote(text)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"lnr-jax {version('lnr-jax')}")
        raise typer.Exit


@app.callback(help=_HELP)
def main(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    set_up_process()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a redirected output on Windows cannot encode every label
        sys.stdout.reconfigure(errors="backslashreplace")


@app.command()
def fit(
    config: ConfigPath,
    data: Annotated[
        Path | None, typer.Option(help="A data file, or a quoted pattern, instead of the config's.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The folder for results.", show_default="CONFIG-fit")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Replaces inference.seed.")] = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print only the verdict.")] = False,
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Share the fit among the processes of srun or mpirun.")
    ] = False,
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Share it among processes that meet at the first one.")
    ] = None,
    processes: Annotated[int | None, typer.Option(min=1, help="With --coordinator, how many there are.")] = None,
    process: Annotated[int | None, typer.Option(min=0, help="With --coordinator, this one's number, from 0.")] = None,
) -> None:
    """Fit a model. Exit status: 0 converged, 2 bad config or data, 3 not converged (results are still written)."""
    shared = distributed or (coordinator, processes, process) != (None, None, None)
    settings = list(settings or [])
    if shared:
        settings.insert(0, "inference.devices=all")
    if seed is not None:
        settings.append(f"inference.seed={seed}")
    with _plain_errors(), _resumable():
        file, out = ConfigFile(config, settings), out or config.with_name(f"{config.stem}-fit")
        _spare_gpus(file.config.inference.device)
        speaks = not shared or join_processes(coordinator, processes, process)
        from lnr_jax.inference.progress import Progress
        from lnr_jax.run.fitting import fit_into

        with file.locating_errors():
            result = fit_into(out, file.config, data, Progress(show=speaks and not quiet), overwrite=overwrite)
    if speaks and not quiet:
        typer.echo(f"\n{result.table_text()}\n")
    if speaks:
        typer.echo(f"{result.verdict()}\nResults are in {out}")
    raise typer.Exit(0 if result.converged else NOT_CONVERGED)


@app.command()
def batch(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A YAML file of jobs.", show_default=False)],
    out: Annotated[Path | None, typer.Option(help="The folder for results.", show_default="FILE-fits")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and list the jobs, and fit none.")] = False,
    workers: Annotated[int | None, typer.Option(min=1, help="Replaces the file's workers.")] = None,
    local: Annotated[bool, typer.Option("--local", help="Run on this machine, although the file has slurm.")] = False,
    settings: Settings = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print only the outcome.")] = False,
) -> None:
    """Run many fits, or what is missing of them. Exit status: 2 if any failed, or else 3 if any did not converge."""
    with _plain_errors(), _resumable():
        from lnr_jax.run.batch import launch, tables

        result = launch.batch(
            file, out, settings=settings or [], workers=workers, local=local, dry_run=dry_run, progress=not quiet
        )
    if dry_run and not quiet:
        typer.echo(result.jobs["status"].to_string(header=False))
    typer.echo(f"{result}" if dry_run else f"{result}\nResults are in {result.folder / tables.RESULTS}")
    if result.count(tables.FAILED):
        raise typer.Exit(BAD_INPUT)
    raise typer.Exit(NOT_CONVERGED if result.count(tables.NOT_CONVERGED) and not dry_run else 0)


def _csv(table: Any) -> Callable[[Path], None]:
    from lnr_jax.results.csv import write_csv

    return partial(write_csv, table)


def _write_simulation(file: ConfigFile, design: Path | None, out: Path, seed: int, overwrite: bool) -> None:
    options, truth_path = file.config.data, outputs.truth_path(out)
    files = Outputs(
        Output(out, outputs.is_simulated),
        Output(truth_path, outputs.TRUTH),
        inputs=[file.path, design or options.file],
        overwrite=overwrite,
    )
    _spare_gpus(file.config.inference.device)
    from lnr_jax.devices import for_stored_fit, use_device
    from lnr_jax.run.simulation import simulate as simulate_config

    with file.locating_errors(), use_device(for_stored_fit(file.config.inference.device)):
        rows, truth = simulate_config(file.config.model, design, data=options, seed=seed)
    style = {"sep": options.separator or ",", "decimal": options.decimal or ".", "encoding": options.encoding}
    files.write(partial(rows.to_csv, index=False, **style), _csv(truth.to_frame()))
    typer.echo(f"Wrote {len(rows):,} rows to {out}, and the true values to {truth_path}")


@app.command()
def simulate(
    config: ConfigPath,
    data: Annotated[Path | None, typer.Option(help="A file whose rows give the design.")] = None,
    out: Annotated[Path, typer.Option(help="The CSV file to write.")] = Path("simulated.csv"),
    seed: Annotated[int, typer.Option(min=0, help="The random seed.")] = 0,
    settings: Settings = None,
    overwrite: Overwrite = False,
) -> None:
    """Simulate data from a config's model, with the values in data.simulate and the rest from the priors."""
    with _plain_errors():
        _write_simulation(ConfigFile(config, settings or []), data, out, seed, overwrite)


@app.command()
def score(
    fit: FitPath,
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="The new people's answers.")] = None,
    data: Annotated[Path | None, typer.Option(help="The same as FILE.")] = None,
    out: Annotated[Path, typer.Option(help="The CSV file to write.")] = Path("scores.csv"),
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a data option, as in data.missing=[0]."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Score new people's traits and styles under the saved fit of a questionnaire."""
    with _plain_errors():
        if (source := file or data) is None or (file and data):
            raise InputError("name one file of answers, as in: lnr-jax score my-fit --data new.csv")
        changes = read_settings(settings or [])
        if changes.keys() - {"data"}:
            raise InputError("--set can change only the data section here.")
        files = Outputs(Output(out, outputs.SCORES), inputs=[source, *_parts_of(fit)], overwrite=overwrite)
        _spare_gpus(_device_of(fit))
        from lnr_jax.run.api import score as score_people
        from lnr_jax.run.fit import load

        with plain_validation(), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            scores = score_people(fitted := load(fit), source, data=changes.get("data"), progress=True)
        files.write(_csv(scores))
    typer.echo(f"Wrote {len(scores):,} rows of scores to {out}")
    if not fitted.converged:
        typer.echo("The fit did NOT CONVERGE, so do not report these scores.")
        raise typer.Exit(NOT_CONVERGED)


@app.command()
def compare(
    fits: Annotated[list[Path], typer.Argument(metavar="FIT...", help="Folders of fits.", show_default=False)],
    out: Annotated[Path | None, typer.Option(help="A CSV file for the table.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Compare fits of the same data: by PSIS-LOO, WAIC and DIC, or by AIC, BIC and likelihood-ratio tests."""
    with _plain_errors():
        both = [Output(out, outputs.COMPARISON), Output(out.with_suffix(".tests.csv"), outputs.TESTS)] if out else []
        files = Outputs(*both, inputs=_parts_of(*fits), overwrite=overwrite)
        _spare_gpus(*map(_device_of, fits))
        from lnr_jax.run.workflow import compare as compare_fits

        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            found = compare_fits(*fits)
        typer.echo(found)
        if out:
            files.write(_csv(found.table), _csv(found.tests.set_index("smaller")) if len(found.tests) else None)
    raise typer.Exit(0 if found.converged else NOT_CONVERGED)


@app.command()
def predict(
    fit: FitPath,
    conditions: Annotated[list[str], typer.Argument(metavar="COLUMN[=A,B]...", help="Alone, a factor's every level.")],
    contrast: Annotated[
        bool, typer.Option("--contrast", help="Differences from the first column's reference level, or first value.")
    ] = False,
    race_only: Annotated[
        bool, typer.Option("--race-only", help="Predict without contaminants, a deadline or a window.")
    ] = False,
    out: Annotated[Path | None, typer.Option(help="A CSV file for the table.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Predict accuracy and mean response times in conditions, or their contrasts, beside the observed ones."""
    with _plain_errors():
        files = out and Outputs(Output(out, outputs.PREDICTIONS), inputs=_parts_of(fit), overwrite=overwrite)
        _spare_gpus(_device_of(fit))
        from lnr_jax.run.fit import load

        wanted: dict[str, list[str] | None] = {}
        for name, _, values in (text.partition("=") for text in conditions):
            if name in wanted:
                raise InputError(f"{name} is given twice. List all its values at once, as in {name}=a,b.")
            wanted[name] = next(csv.reader([values])) if values else None
        fitted = load(fit)
        table = (fitted.contrast if contrast else fitted.predict)(wanted, race_only=race_only)
        typer.echo(f"{table.to_string(float_format='{:.3f}'.format, na_rep='')}\n{table.attrs['note']}")
        if files:
            files.write(_csv(table))
    if fitted.misfits:
        typer.echo("\n- ".join(["MISFIT: the model does not reproduce all of the data.", *fitted.misfits]))
    if not fitted.converged:
        typer.echo("The fit did NOT CONVERGE, so do not report these.")
        raise typer.Exit(NOT_CONVERGED)


@app.command()
def report(
    fit: FitPath,
    out: Annotated[Path | None, typer.Option(help="The page to write.", show_default="FIT/report.html")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the report of a saved fit. The fit's own report.html is made afresh."""
    with _plain_errors():
        files = out and Outputs(Output(out, outputs.REPORT), inputs=_parts_of(fit), overwrite=overwrite)
        _spare_gpus(_device_of(fit))
        from lnr_jax.results.storage import add_report
        from lnr_jax.run.fit import load

        page = load(fit).report()
        if files:
            files.write(lambda draft: draft.write_text(page, "utf-8"))
        else:
            add_report(fit, page, outputs.REPORT)
    typer.echo(f"Wrote {out or fit / 'report.html'}")


@app.command()
def recover(
    config: ConfigPath,
    data: Annotated[Path | None, typer.Option(help="A file whose rows give the design.")] = None,
    out: Annotated[Path | None, typer.Option(help="The folder for results.", show_default="CONFIG-recovery")] = None,
    replicates: Annotated[int, typer.Option(min=2, help="The number of simulated data sets.")] = 100,
    calibrate: Annotated[bool, typer.Option("--calibrate", help="Draw all true values from the priors.")] = False,
    seed: Annotated[int | None, typer.Option(min=0, help="Replaces inference.seed.")] = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit data simulated from known values, for bias, coverage and calibration. Exit status 3 if that fails."""
    with _plain_errors():
        file = ConfigFile(config, [*(settings or []), *([] if seed is None else [f"inference.seed={seed}"])])
        out = out or config.with_name(f"{config.stem}-recovery")
        _spare_gpus(file.config.inference.device)
        from lnr_jax.inference.progress import Progress
        from lnr_jax.run.workflow import recover_config

        with claimed(out), file.locating_errors():
            check_folder(out, [*filter(None, [data, file.config.data.file])], overwrite=overwrite)
            study = recover_config(file.config, data, replicates, calibrate, Progress(show=True))
            study.save(out, overwrite=overwrite)
    typer.echo(f"\n{study}\nResults are in {out}")
    raise typer.Exit(0 if study.passed else NOT_CONVERGED)


@app.command()
def init(
    template: Annotated[str, typer.Argument(help=f"One of: {', '.join(TEMPLATES)}.", show_default=False)],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write it.", show_default=False)],
) -> None:
    """Write a commented config and simulated data, ready to fit."""
    with _plain_errors():
        if template not in TEMPLATES:
            raise InputError(f"there is no template {template!r}. {nearest(template, TEMPLATES)}")
        # A wheel carries the configs inside the package, and a checkout beside it.
        source = next(
            path for up in (1, 2) if (path := Path(__file__).parents[up] / "configs" / f"{template}.yaml").exists()
        )
        config, data = folder / source.name, folder / "data.csv"
        for path in (config, data, outputs.truth_path(data)):
            if path.exists():
                raise InputError(f"{path} exists. Choose another folder.")
        _write_simulation(ConfigFile(source), None, data, seed=0, overwrite=False)
        with replacing(config) as draft:
            draft.write_text(source.read_text("utf-8").replace("# file: data.csv", "file: data.csv"), "utf-8")
    typer.echo(f"Fit them with: lnr-jax fit {_for_the_shell(str(config))}")
