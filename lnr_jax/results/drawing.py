"""What all pictures share. They use matplotlib's objects alone, and so touch no backend or global state."""

import math
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lnr_jax.inference.summary import INTERVAL

WIDTH = 10.0  # inches
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#882255")  # colour-blind safe
INK, FAINT = "#222222", "#aaaaaa"
_MAX_NAMED = 60
_MAX_POINTS = 5000


class NothingToDraw(LookupError):
    """The model or the data lack what a picture shows."""


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def plain(text: object, most: int = 32) -> str:
    """A user's label, which must not be read as mathematics or crowd out the picture."""
    text = " ".join(str(text).split())
    return (text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}").replace("$", r"\$")


def panels(count: int, columns: int, height: float, **shared: bool | str) -> tuple[Figure, list[Axes]]:
    """Return a figure and its panels, in rows of this `height`."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure((WIDTH, rows * height + 0.6), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)  # type: ignore[call-overload]
    for i, ax in enumerate(axes):
        ax.spines[["top", "right"]].set_visible(False)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(MaxNLocator(5 if count < 4 else 4, steps=[1, 2, 2.5, 5, 10]))
        if i + columns >= count:
            ax.tick_params(labelbottom=True)
        ax.set_visible(i < count)
    return figure, axes[:count]


def finish(figure: Figure, x: str = "", y: str = "") -> Figure:
    """Name the axes of all panels, and put one legend above them."""
    for label, text in ((figure.supxlabel, x), (figure.supylabel, y)):
        if text:
            label(text, fontsize="medium")
    entries = {name: x for ax in figure.axes for x, name in zip(*ax.get_legend_handles_labels(), strict=True)}
    if entries:
        figure.legend(entries.values(), entries, loc="outside upper center", ncols=min(len(entries), 6), frameon=False)
    return figure


def band(replicates: Float[np.ndarray, "replicates ..."]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean and the central 95% of the replicates in which a statistic is defined."""
    ordered, counts = np.sort(replicates, 0), np.isfinite(replicates).sum(0)
    lower, upper = (np.take_along_axis(ordered, np.rint(x * (counts - 1)).astype(int)[None], 0)[0] for x in INTERVAL)
    return np.where(counts > 0, np.nansum(replicates, 0) / np.maximum(counts, 1), np.nan), lower, upper


def name_ticks(ax: Axes, labels: Iterable[object], what: str) -> None:
    """Units along the x axis, by name if they are few enough."""
    names = [plain(text, 14) for text in labels]
    if len(names) <= _MAX_NAMED:
        upright = len(names) * max(map(len, names)) > 70
        ax.set_xticks(range(len(names)), names, rotation=90 * upright, fontsize=7 if len(names) > 30 else 9)
    ax.set_xlabel(what if len(names) <= _MAX_NAMED else f"{what} ({len(names):,}, in order of estimate)")


def caterpillar(ax: Axes, draws: Float[np.ndarray, "draws units"], labels: np.ndarray, what: str) -> None:
    """Draw each unit's median, interquartile range and 95% interval, in order."""
    shown = np.unique(np.linspace(0, draws.shape[1] - 1, _MAX_POINTS).astype(int))
    ends = np.quantile(draws[:: max(1, len(draws) // 1000), shown], [INTERVAL[0], 0.25, 0.5, 0.75, INTERVAL[1]], 0)
    order, x = np.argsort(ends[2]), np.arange(len(shown))
    ends, width = ends[:, order], float(np.clip(130 / len(x), 0.25, 1.2))
    ax.vlines(x, ends[0], ends[4], COLOURS[5], lw=width)
    ax.vlines(x, ends[1], ends[3], COLOURS[0], lw=3 * width)
    ax.plot(x, ends[2], ".", color=INK, ms=max(1.5, 4 * width))
    name_ticks(ax, labels[shown][order], what)


def scatter(ax: Axes, x: np.ndarray, y: np.ndarray, **style: object) -> None:
    """Fainter and smaller as there are more points, of which an even share is drawn beyond some thousands."""
    step = max(1, len(x) // _MAX_POINTS)
    size, alpha = np.clip(2500 / len(x), 6, 24), np.clip(400 / len(x), 0.3, 0.8)
    style = ({} if "c" in style else {"color": COLOURS[0]}) | style
    style = {name: value[::step] if isinstance(value, np.ndarray) else value for name, value in style.items()}
    ax.scatter(x[::step], y[::step], size, alpha=alpha, linewidths=0, **style)  # type: ignore[arg-type]


def agreement(ax: Axes, predicted: np.ndarray, observed: np.ndarray, title: str) -> None:
    if (known := np.isfinite(predicted + observed)).any():
        scatter(ax, predicted[known], observed[known])
        ax.axline((predicted[known][0],) * 2, slope=1, color=FAINT, lw=1, zorder=0)
    ax.set(xlabel="predicted", ylabel="observed", title=title)
