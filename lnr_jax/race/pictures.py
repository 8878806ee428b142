"""The race's pictures. In those that take `by`, it names the columns whose combinations are the conditions."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from lnr_jax.data.labels import label
from lnr_jax.errors import InputError, nearest
from lnr_jax.race.fitted import OFTEN, FittedRace
from lnr_jax.race.sets import (
    MIN_TRIALS,
    QUANTILES,
    Names,
    Sets,
    cell_quantiles,
    conditions_of,
    count_cells,
    make_sets,
)
from lnr_jax.race.splits import covariate_splits
from lnr_jax.regression.groups import cross
from lnr_jax.results.adequacy import ratio
from lnr_jax.results.drawing import (
    COLOURS,
    FAINT,
    INK,
    NothingToDraw,
    agreement,
    band,
    caterpillar,
    colour,
    finish,
    name_ticks,
    panels,
    plain,
    scatter,
)

_PEOPLE, _COVARIATES = 8, 3
_BINS, _SPEEDS = 36, 5


def distributions(fitted: FittedRace, by: Names = None) -> Figure:
    """Response times, observed and predicted.

    Bars are the data, and lines with their 95% bands are data sets simulated from the fit. Each area is that
    response's share of the trials.
    """
    sets = make_sets(fitted, by)
    low, high = np.quantile(sets.rt[0, sets.outcome[0] >= 0], [0.001, 0.99])
    edges = np.linspace(max(0, low - (high - low) / 20), high, _BINS + 1)
    place = np.nan_to_num((sets.rt - edges[0]) / (edges[1] - edges[0]), nan=-1).clip(-1, _BINS)
    shape, inside = (
        (len(sets.conditions), len(sets.outcomes), _BINS),
        (place >= 0) & (place < _BINS) & (sets.outcome >= 0),
    )
    cell = ((sets.condition * shape[1] + sets.outcome) * _BINS + place.astype(np.int32)) * inside
    shares = (
        count_cells(cell, math.prod(shape), inside).reshape(-1, *shape) / np.bincount(sets.condition)[:, None, None]
    )
    (mean, lower, upper), middles = band(shares[1:]), (edges[1:] + edges[:-1]) / 2
    figure, axes = panels(shape[0], 3 if shape[0] in (5, 6, 9) else 4, 3 if shape[0] < 3 else 1.8, sharex=True)
    for i, ax in enumerate(axes):
        for j, name in enumerate(sets.outcomes):
            ax.stairs(shares[0, i, j], edges, fill=True, color=colour(j), alpha=0.25, label=plain(name))
            ax.fill_between(middles, lower[i, j], upper[i, j], color=colour(j), alpha=0.3, lw=0)
            ax.plot(middles, mean[i, j], color=colour(j), lw=1.2)
        ax.set_title(plain(sets.conditions[i]), fontsize=9)
    return finish(figure, "response time, ms", "share of trials")


def _condition_style(sets: Sets, index: int) -> dict:
    marker = "osD^v"[index // len(COLOURS) % 5]
    return {"color": colour(index), "marker": marker, "label": plain(sets.conditions[index], 24)}


def _draw_quantiles(ax: Axes, sets: Sets, size: float) -> None:
    shares, quantiles = cell_quantiles(sets)
    (share, _, _), (mean, lower, upper) = band(shares[1:]), band(quantiles[1:])
    shown = np.isfinite(quantiles[0, :, 0])
    order = np.flatnonzero(shown)[np.argsort(share[shown])]
    ax.plot(share[order], mean[order], color=FAINT, lw=0.8, zorder=1)
    at, inks = (
        share[order].repeat(len(QUANTILES)),
        [colour(i // len(sets.outcomes)) for i in order.repeat(len(QUANTILES)).tolist()],
    )
    ax.vlines(at, lower[order].ravel(), upper[order].ravel(), inks, lw=0.8)
    ax.scatter(at, mean[order].ravel(), (size + 3) ** 2, inks or None, marker="_", linewidths=1)
    for i, own in enumerate(np.arange(len(shown)).reshape(len(sets.conditions), -1)):
        x = shares[0, own].repeat(len(QUANTILES))
        ax.plot(x, quantiles[0, own].ravel(), ls="", ms=size, **_condition_style(sets, i))
    ax.set_xlim(-0.03, 1.03)
    if shown.any():
        ax.set_ylim(top=min(ax.get_ylim()[1], 1.5 * np.nanmax(quantiles[0])), bottom=0.8 * np.nanmin(quantiles[0]))


def _draw_accuracy(ax: Axes, sets: Sets, size: float) -> None:
    """The bins are the data's quintiles, for the replicates too."""
    for i in range(len(sets.conditions)):
        own = sets.of(sets.condition == i)
        if len(times := own.rt[0, own.outcome[0] >= 0]) < 2 * MIN_TRIALS:
            continue
        count = min(_SPEEDS, len(times) // MIN_TRIALS)
        marks = np.quantile(times, np.linspace(0, 1, 2 * count + 1))
        speed = np.asarray(np.sum([own.rt > edge for edge in marks[2:-1:2]], 0, np.int8))
        accuracy = ratio(count_cells(speed, count, own.outcome == 0), count_cells(speed, count, own.outcome >= 0))
        mean, lower, upper = band(accuracy[1:])
        ax.fill_between(
            marks[1::2], lower, upper, color=colour(i), alpha=0.2 if len(sets.conditions) < 7 else 0.08, lw=0
        )
        ax.plot(marks[1::2], mean, color=colour(i), lw=1)
        ax.plot(marks[1::2], accuracy[0], ls="", ms=size, **_condition_style(sets, i))


def _by_condition(sets: Sets, draw: Callable, x: str, y: str) -> Figure:
    figure, (ax,) = panels(1, 1, 4.2)
    draw(ax, sets, 5)
    return finish(figure, x, y)


def _by_person(
    fitted: FittedRace, by: Names, people: Sequence[object] | None, draw: Callable, x: str, y: str
) -> Figure:
    sets, person = make_sets(fitted, by), fitted.trials.person
    counts = np.bincount(person.codes)
    if by is None and np.median(counts) < 100 * len(sets.conditions):  # too few trials for a person's conditions
        sets = sets._replace(condition=np.zeros_like(sets.condition), conditions=["all trials"])
    if people is None:
        if len(counts) == 1 or np.median(counts) < 4 * MIN_TRIALS:
            raise NothingToDraw("that takes several people with at least 20 trials each")
        order = np.argsort(np.bincount(person.codes, sets.outcome[0] == 0) / counts, kind="stable")
        people = [
            person.levels[i] for i in order[np.unique(np.linspace(0, len(order) - 1, _PEOPLE).round().astype(int))]
        ]
    figure, axes = panels(len(people), 4, 2.1)
    for ax, name in zip(axes, map(label, people), strict=True):
        if name not in person.levels:
            raise InputError(f"there is no person {name!r}. {nearest(name, person.levels)}")
        draw(ax, sets.of(person.codes == person.levels.index(name)), 3.5)
        ax.set_title(plain(f"{person.name} {name}"), fontsize=9)
    return finish(figure, x, y)


def _first_outcome(fitted: FittedRace) -> str:
    if len(fitted.trials.accumulators) == 1:
        raise NothingToDraw("there is only one response")
    return "accuracy" if fitted.trials.key is not None else f"share of {plain(fitted.trials.accumulators[0])}"


def quantile_probability(fitted: FittedRace, by: Names = None) -> Figure:
    """Quantile-probability plot, by condition.

    The 10, 30, 50, 70 and 90% quantiles of each response's times, at that response's share: usually errors on the left
    and correct responses on the right. Points are the data; joined dashes, with 95% bars, are predicted.
    """
    return _by_condition(make_sets(fitted, by), _draw_quantiles, "share of trials", "response time, ms")


def quantile_probability_by_person(
    fitted: FittedRace, by: Names = None, people: Sequence[object] | None = None
) -> Figure:
    """Quantile-probability plots, by person.

    Unless they are named, up to eight people, evenly spaced from the least to the most accurate.
    """
    return _by_person(fitted, by, people, _draw_quantiles, "share of trials", "response time, ms")


def conditional_accuracy(fitted: FittedRace, by: Names = None) -> Figure:
    """Conditional accuracy, by condition.

    Accuracy within each fifth of the response times. Points are the data; lines, with 95% bands, are predicted.
    """
    return _by_condition(make_sets(fitted, by), _draw_accuracy, "response time, ms", _first_outcome(fitted))


def conditional_accuracy_by_person(
    fitted: FittedRace, by: Names = None, people: Sequence[object] | None = None
) -> Figure:
    """Conditional accuracy, by person.

    Unless they are named, the people of the quantile-probability plots.
    """
    return _by_person(fitted, by, people, _draw_accuracy, "response time, ms", _first_outcome(fitted))


def cell_means(fitted: FittedRace, by: Names = None) -> Figure:
    """Observed against predicted, for each person in each condition.

    As in Figure 4 of Rouder and others. Times are capped at the data's 99.5% quantile, so that a pause has
    no weight.
    """
    sets, trials = make_sets(fitted, by), fitted.trials
    split = fitted.size >= MIN_TRIALS * len(trials.person.levels) * len(sets.conditions)
    cell = trials.person.codes * len(sets.conditions) + sets.condition if split else trials.person.codes
    cells, first, response = cell.max() + 1, sets.outcome == 0, fitted.beside_replicates("response")
    longest = np.nanquantile(sets.rt[0], 0.995)
    rt = np.nan_to_num(sets.rt)
    rt = np.minimum(rt, longest)
    found = {
        f"mean time of {plain(sets.outcomes[0])}, ms": ratio(
            count_cells(cell, cells, rt * first), count_cells(cell, cells, first)
        )
    }
    choice, total = (
        response if trials.nogo is None else np.where(response < 0, trials.nogo, response),
        np.bincount(cell),
    )
    if trials.key is not None:
        found["accuracy"] = ratio(count_cells(cell, cells, choice == trials.key), total)
    if len(trials.accumulators) > 1 and (trials.key is None or (trials.stimulus and len(trials.accumulators) == 2)):
        found[f"share of {plain(trials.accumulators[0])}"] = ratio(count_cells(cell, cells, choice == 0), total)
    figure, axes = panels(len(found), 3, 3)
    for ax, (title, values) in zip(axes, found.items(), strict=True):
        agreement(ax, band(values[1:])[0], values[0], title)
    return figure


def along_covariates(fitted: FittedRace, by: Names = None) -> Figure:
    """Along each covariate.

    In up to eight bins of it. Points are the data; lines, with 95% bands, are predicted. A gap that bends calls for a
    curve in the formula.
    """
    splits = covariate_splits(fitted)[:_COVARIATES]
    if not splits:
        raise NothingToDraw("the formulas have no covariate")
    sets, has_choice = make_sets(fitted, by), len(fitted.trials.accumulators) > 1
    if by is None and (len(sets.conditions) > 4 or conditions_of(fitted, by).name == fitted.trials.stimulus):
        sets = sets._replace(condition=np.zeros_like(sets.condition), conditions=["all trials"])
    figure, axes = panels(len(splits) * (1 + has_choice), 1 + has_choice, 3)
    for split, row in zip(splits, np.reshape(np.array(axes), (len(splits), -1)), strict=True):
        for i in range(len(sets.conditions)):
            own = sets._replace(condition=split.codes, conditions=split.levels).of(sets.condition == i)
            shares, quantiles = (
                x.reshape(len(x), len(split.levels), len(sets.outcomes), -1) for x in cell_quantiles(own)
            )
            shown = quantiles[:, :, 0, len(QUANTILES) // 2], shares[:, :, 0, 0] / shares.sum((2, 3)).clip(1e-9)
            for ax, values in zip(row, shown, strict=False):
                mean, lower, upper = band(values[1:])
                ax.fill_between(split.centres, lower, upper, color=colour(i), alpha=0.2, lw=0)
                ax.plot(split.centres, mean, color=colour(i), lw=1)
                ax.plot(split.centres, values[0], ls="", ms=5, **_condition_style(sets, i))
        row[0].set(xlabel=plain(split.name), ylabel=f"median time of {plain(sets.outcomes[0])}, ms")
        if has_choice:
            row[1].set(xlabel=plain(split.name), ylabel=_first_outcome(fitted))
    return finish(figure)


def finishing_times(fitted: FittedRace, by: Names = None) -> Figure:
    """The accumulators' finishing times.

    As in Figure 5 of Rouder and others: the median finishing time without the shift, averaged in logs over a
    condition's trials, with its 95% interval.
    """
    trials, condition = fitted.trials, conditions_of(fitted, by)
    role, names = np.arange(len(trials.accumulators))[:, None], trials.accumulators
    both = (
        cross([condition, fitted.table.factor(trials.stimulus)])
        if trials.stimulus and trials.key is not None
        else condition
    )
    if trials.key is not None and (len(names) > 2 or len(both.levels) > len(condition.levels)):
        role, names = (
            (role != trials.key).astype(int),
            ["the correct option", "the other option" + "s" * (len(names) > 2)],
        )
    cell = condition.codes * len(names) + role
    cell = cell if trials.available is None else np.where(trials.available, cell, -1)
    times = 1000 * np.exp(fitted.summarised["mu"].mean(cell, len(condition.levels) * len(names)))
    mean, lower, upper = (x.reshape(-1, len(names)) for x in band(times.T))
    figure, (ax,) = panels(1, 1, 3.2)
    for j, name in enumerate(names):
        x = np.arange(len(mean)) + 0.3 * (j / len(names) - 0.25)
        ax.vlines(x, lower[:, j], upper[:, j], colour(j))
        ax.plot(x, mean[:, j], "o", ms=5, color=colour(j), label=plain(name))
    name_ticks(ax, condition.levels, plain(condition.name))
    ax.set(ylabel="finishing time, ms", xlim=(-0.6, len(mean) - 0.4), yscale="log")  # a loser can be far slower
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.tick_params(axis="y", which="minor", labelleft=False)
    return finish(figure)


def shifts(fitted: FittedRace) -> Figure:
    """Shifts, and any dependence between trials.

    As in Figure 6 of Rouder and others: each person's median, interquartile range and 95% interval.
    """
    own, scalars = (
        fitted.by_person("shift"),
        [x for x in ("shift", "rho") if fitted.posterior.get(x, np.zeros(0)).ndim == 2],
    )
    if own is None and not scalars:
        raise NothingToDraw("the model has no shift by person, and no rho")
    figure, axes = panels((own is not None) + len(scalars), 2, 3)
    if own is not None:
        axes[0].get_gridspec().set_width_ratios([3, 1][: len(axes)])  # type: ignore[union-attr]
        caterpillar(axes[0], 1000 * own, np.array(fitted.trials.person.levels), "person")
        axes[0].set(ylabel="shift, ms", ylim=(0, None))
    for ax, name in zip(axes[own is not None :], scalars, strict=True):
        ax.hist(fitted.posterior[name].values.ravel() * (1000 if name == "shift" else 1), 30, color=COLOURS[5])
        ax.set(xlabel="shift, ms" if name == "shift" else name, ylabel="posterior draws")
    return figure


def guessers(fitted: FittedRace) -> Figure:
    """Who guesses.

    Each person's contaminant rate against the shift, or against the median time. The worst above the line are named.
    """
    if (rate := fitted.by_person("contaminant_rate")) is None:
        raise NothingToDraw("the model has no contaminant rate by person")
    trials, shift, rate = fitted.trials, fitted.by_person("shift"), 100 * np.median(rate, 0)
    x = 1000 * (trials.median_times if shift is None else shift.mean(0))
    figure, (ax,) = panels(1, 1, 3.2)
    scatter(ax, x, rate)
    ax.axhline(100 * OFTEN, color=COLOURS[1], lw=1)
    for i in np.argsort(-rate)[: min(10, (rate > 100 * OFTEN).sum())]:
        ax.annotate(plain(trials.person.levels[i], 14), (x[i], rate[i]), (3, 3), textcoords="offset points", fontsize=8)
    ax.set(xlabel="median time, ms" if shift is None else "shift, ms", ylabel="contaminants, %", yscale="log")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.tick_params(axis="y", which="minor", labelleft=False)
    return figure


def autocorrelation(fitted: FittedRace) -> Figure:
    """Autocorrelation.

    Of log response times less their predicted value. autocorrelation.csv has the figures.
    """
    if not len(lags := fitted.result.autocorrelation()):
        raise NothingToDraw("the autocorrelation was not checked")
    figure, (ax,) = panels(1, 1, 2.6)
    ax.vlines(lags.index, lags.lower, lags.upper, COLOURS[5], lw=9, label="central 95% of simulated data sets")
    ax.plot(lags.observed, "o", color=INK, ms=4, label="observed")
    ax.axhline(0, color=FAINT, lw=1, zorder=0)
    ax.set(xlabel="lag", ylabel="autocorrelation", xticks=lags.index)
    return finish(figure)


PICTURES = (
    distributions, quantile_probability, conditional_accuracy, quantile_probability_by_person,
    conditional_accuracy_by_person, along_covariates, cell_means, finishing_times, shifts, guessers, autocorrelation,
)  # fmt: skip
