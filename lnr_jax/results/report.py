"""Self-contained pages: a fit's report, and that of a recovery study."""

import base64
import inspect
import io
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from lnr_jax.results.drawing import NothingToDraw
from lnr_jax.results.fitted import Section
from lnr_jax.results.notes import fit_verdict
from lnr_jax.results.result import Result

MAX_ROWS = 200
_DPI = 110

Drawers = dict[str, Callable[[], Figure]]


class Picture(NamedTuple):
    name: str
    title: str
    caption: str
    png: str  # in base 64; empty if it failed


def _write_png(figure: Figure, file: io.BytesIO) -> None:
    """Write a figure as a PNG, without `savefig`, which draws everything twice."""
    figure.set_dpi(_DPI)
    FigureCanvasAgg(figure).print_png(file, metadata={"Software": None})


def draw_all(drawers: Drawers) -> list[Picture]:
    """A drawer's docstring is its title and caption."""
    pictures = []
    for name, draw in drawers.items():
        title, _, caption = (inspect.getdoc(draw) or "").partition("\n\n")
        image = io.BytesIO()
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # of letters that the font lacks
                _write_png(draw(), image)
        except NothingToDraw:
            continue
        except Exception as error:  # a picture must not cost the fit
            caption = f"This could not be drawn: {error!r}"
        pictures.append(Picture(name, title.removesuffix("."), caption, base64.b64encode(image.getvalue()).decode()))
    return pictures


def render(template: str, **content: Any) -> str:
    pages = Environment(loader=PackageLoader("lnr_jax.results", "pages"), autoescape=True)
    return pages.get_template(f"{template}.html.j2").render(most=MAX_ROWS, **content)


def render_fit(
    fit: Result, drawers: Drawers, describe: Callable[[], list[Section]], methods: str, units: str, replicates: int
) -> str:
    try:
        sections = describe()
    except Exception as error:  # nor must a table
        sections = [Section("The model's own tables", f"These could not be drawn up: {error!r}")]
    tables = {
        title: table.loc[:, ~table.columns.str.endswith((" sd", " se", " lower", " upper"))]
        for title, table in fit.tables().items()
        if title in ("item", "person") or title not in fit.run["groupings"]
    }
    population = fit.population()
    technical = population.index.str.match("log_|logit_|sd_|cor_") & ("formulas" in fit.run)
    return render(
        "fit", verdicts=(fit.verdict_on_convergence(), fit_verdict(fit.run)), fit=fit, run=fit.run,
        natural=population[~technical], technical=population[technical], tables=tables,
        pictures=draw_all(drawers), sections=sections, methods=methods, units=units, replicates=replicates,
    )  # fmt: skip
