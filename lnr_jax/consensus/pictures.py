"""The pictures of a consensus."""

import numpy as np
from matplotlib.figure import Figure

from lnr_jax.consensus.fitted import FittedConsensus
from lnr_jax.consensus.tables import crowd_thresholds
from lnr_jax.results.drawing import (
    COLOURS,
    FAINT,
    INK,
    NothingToDraw,
    caterpillar,
    colour,
    finish,
    name_ticks,
    panels,
    plain,
    scatter,
)

_MAX_LABELLED = 12  # categories


def answer_key(fitted: FittedConsensus) -> Figure:
    """The answer key against the thresholds.

    Each item's truth, with its interquartile range and 95% interval. The lines are the informants' own thresholds, by
    their weighted median, and divide the truths into the answers on the right.
    """
    ratings, draws = fitted.ratings, fitted.draws
    cuts = crowd_thresholds(draws, fitted.raters).mean(0)
    figure, axes = panels(len(cuts), 1, 3.2 if len(cuts) == 1 else 2.7)
    labels = ratings.scales[ratings.reverse.argmin()]
    for v, ax in enumerate(axes):
        caterpillar(ax, draws.truth[:, v], np.array(ratings.items), "item")
        for cut in cuts[v]:
            ax.axhline(cut, color=COLOURS[1], lw=0.8, zorder=0)
        low, high = ax.get_ylim()
        edges, step = np.array([low, *cuts[v], high]), -(-len(labels) // _MAX_LABELLED)
        answers = ax.secondary_yaxis("right")
        answers.set_ticks(((edges[1:] + edges[:-1]) / 2)[::step], [plain(x, 14) for x in labels[::step]], fontsize=8)
        answers.set_ylabel("answer")
        ax.set(ylabel="truth", title=f"culture {v + 1}" * (len(cuts) > 1))
    return figure


def competence(fitted: FittedConsensus) -> Figure:
    """Competence, and any item difficulty.

    Medians, interquartile ranges and 95% intervals. An appraisal's precision is competence over difficulty.
    """
    ratings, draws, free = fitted.ratings, fitted.draws, "difficulty" in fitted.posterior
    figure, axes = panels(1 + free, 1, 2.6)
    shown = ("competence", ratings.people, "informant"), ("difficulty", np.array(ratings.items), "item")
    for ax, (name, labels, what) in zip(axes, shown, strict=False):
        caterpillar(ax, getattr(draws, name), labels, what)
        ax.set(ylabel=name, ylim=(0, None))
    return figure


def biases(fitted: FittedConsensus) -> Figure:
    """Response biases.

    A shift above 0 moves an informant's thresholds up, so that the ratings are lower. A scale above 1 spreads them, so
    that the ratings keep to the middle.
    """
    names = [name for name in ("shift_bias", "scale_bias") if name in fitted.posterior]
    figure, axes = panels(len(names), 1, 2.4)
    for ax, name in zip(axes, names, strict=True):
        caterpillar(ax, getattr(fitted.draws, name), fitted.ratings.people, "informant")
        ax.axhline(int(name == "scale_bias"), color=FAINT, lw=1, zorder=0)
        ax.set_ylabel(name.replace("_", " "))
    return figure


def memberships(fitted: FittedConsensus) -> Figure:
    """Memberships.

    Each informant's probability of belonging to each culture.
    """
    if (shares := fitted.draws.membership.mean(0)).shape[1] == 1:
        raise NothingToDraw("there is one culture")
    order = np.lexsort([-shares.max(1), shares.argmax(1)])
    figure, (ax,) = panels(1, 1, 2.6)
    tops, edges = shares[order].cumsum(1), np.arange(len(order) + 1) - 0.5
    for v, top in enumerate(tops.T):
        ax.stairs(top, edges, baseline=top - shares[order, v], fill=True, color=colour(v), label=f"culture {v + 1}")
    name_ticks(ax, fitted.ratings.people[order], "informant")
    ax.set(ylabel="probability", xlim=edges[[0, -1]], ylim=(0, 1))
    return finish(figure)


def scree(fitted: FittedConsensus) -> Figure:
    """The scree, and the culture check.

    The eigenvalues of the informants' correlations. One far above its bar points to a missing culture.
    """
    if (table := fitted.result.tables().get("scree")) is None:
        raise NothingToDraw("the culture check could not be assessed")
    figure, axes = panels(1 + (len(table) > fitted.run["cultures"] + 1), 2, 3)
    for ax, part in zip(axes, (table, table.iloc[fitted.run["cultures"] :]), strict=False):
        ax.vlines(part.index, part.lower, part.upper, COLOURS[5], lw=9, label="central 95% of simulated data sets")
        ax.plot(part.observed, "o-", color=INK, ms=4, lw=0.8, label="observed")
        ax.set(xticks=part.index, title="all" if part is table else "beyond the model's cultures")
    return finish(figure, "eigenvalue's rank", "eigenvalue")


def difficulty_check(fitted: FittedConsensus) -> Figure:
    """The item difficulty check.

    The variance across items of each item's variance across informants. Data far to the right of their replicates
    have items that differ in difficulty more than the model allows.
    """
    if "replicates" not in (check := fitted.run["checks"]["difficulty"]):
        raise NothingToDraw("the item difficulty check could not be assessed")
    figure, axes = panels(len(check["vdi"]), 3, 2.4)
    for ax, v, index, replicates in zip(axes, check["cultures"], check["vdi"], check["replicates"], strict=True):
        ax.hist(replicates, 25, color=COLOURS[5], label="simulated from the fit")
        ax.axvline(index, color=INK, label="observed")
        ax.set_title(f"culture {v}" * (fitted.run["cultures"] > 1))
    return finish(figure, "variance dispersion index", "data sets")


def workload(fitted: FittedConsensus) -> Figure:
    """Competence against the number of ratings.

    With few ratings, an informant's competence rests on the prior.
    """
    counts = np.bincount(fitted.ratings.person, minlength=len(fitted.ratings.people))
    if counts.max() < 3 * np.quantile(counts, 0.1):
        raise NothingToDraw("all informants gave about as many ratings")
    figure, (ax,) = panels(1, 1, 2.6)
    scatter(ax, counts, fitted.draws.competence.mean(0))
    ax.set(xlabel="ratings", ylabel="competence", xscale="log")
    return figure


PICTURES = (answer_key, competence, biases, workload, memberships, scree, difficulty_check)
