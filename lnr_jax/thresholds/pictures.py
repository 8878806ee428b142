"""The pictures of a threshold model."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Float, Int
from matplotlib import colormaps
from matplotlib.figure import Figure
from scipy.special import ndtri

from lnr_jax.data.ratings import matching
from lnr_jax.inference.integration import score_people
from lnr_jax.inference.options import Inference
from lnr_jax.results.drawing import (
    COLOURS,
    FAINT,
    INK,
    NothingToDraw,
    agreement,
    band,
    finish,
    name_ticks,
    panels,
    plain,
    scatter,
)
from lnr_jax.results.rating_checks import category_counts
from lnr_jax.thresholds.fitted import FittedThresholds
from lnr_jax.thresholds.scores import score_names

_ITEMS, _PEOPLE = 3, 2000
_STYLES = (0.1, 0.5, 0.9)  # quantiles of the population


def _extremes(fitted: FittedThresholds) -> Int[np.ndarray, "sets people"]:
    """How many answers lie at either end of their scale, in the data and in each replicate."""
    ratings, codes = fitted.ratings, fitted.beside_replicates("response")
    ends = (codes == 0) | (codes == (ratings.categories[ratings.item] - 1).astype(np.int8))
    return np.array([np.bincount(ratings.person[own], minlength=len(ratings.people)) for own in ends])


def _scores(fitted: FittedThresholds, name: str) -> Float[np.ndarray, " people"]:
    if fitted.questionnaire.options.variant == "grm":
        raise NothingToDraw("the graded response model has no style")
    scores = fitted.result.tables()["person"]
    scores = scores[scores.answers > 0]
    return scores[name].reindex(fitted.ratings.people.astype(str)).to_numpy()


def category_curves(
    fitted: FittedThresholds, items: Sequence[str] | None = None, styles: Sequence[float] | None = None
) -> Figure:
    """Category curves.

    The chance of each answer along the trait. Unless they are given, the items are the least, the median and the most
    discriminating, and the styles are the population's 10, 50 and 90% points.
    """
    estimate, names, likelihood = fitted.estimate, fitted.ratings.items, fitted.likelihood
    order = np.argsort(estimate.slope)[np.linspace(0, len(names) - 1, _ITEMS).round().astype(int)]
    chosen = list(order) if items is None else [names.index(name) for name in matching(items, names)]
    if estimate.style_sd is None:
        styles = [1.0]
    elif styles is None:
        styles = list(np.exp(estimate.style_mean + estimate.style_sd * ndtri(_STYLES)))
    grid = np.linspace(-3.5, 3.5, 101)
    trait, log_style = (x.ravel() for x in np.meshgrid(grid, np.log(styles)))
    values = np.stack([*[trait] * likelihood.traits, log_style])[: likelihood.dimensions]
    people = jax.tree.map(lambda x: np.zeros((len(x), len(trait)), x.dtype), fitted.people)
    chances = fitted.chances(values, people).reshape(-1, len(names), len(styles), len(grid))
    figure, axes = panels(
        len(chosen) * len(styles), len(styles) if len(styles) > 1 else 3, 1.8, sharex=True, sharey=True
    )
    for ax, (j, s) in zip(axes, np.ndindex(len(chosen), len(styles)), strict=True):
        scale = fitted.ratings.scales[item := chosen[j]]
        for k in range(len(scale)):
            name = {0: "lowest", len(scale) - 1: "highest"}.get(k, f"category {k + 1}" if len(scale) <= 7 else None)
            ax.plot(grid, chances[k, item, s], color=colormaps["viridis"](0.92 * k / (len(scale) - 1)), label=name)
        ax.set_title(plain(names[item], 24) + f", style {styles[s]:.2f}" * (estimate.style_sd is not None), fontsize=9)
    return finish(figure, "trait", "probability")


def category_use(fitted: FittedThresholds) -> Figure:
    """Use of the categories, observed and predicted.

    Bars are the central 95% of data sets simulated from the fit. A model that misses the response style predicts too
    few people with no extreme answers, and too few with many.
    """
    ratings, codes, extremes = fitted.ratings, fitted.beside_replicates("response"), _extremes(fitted)
    width, counts = ratings.categories.max(), category_counts(ratings, codes)
    weight = (fitted.questionnaire.answers > 0) * (1 if ratings.weight is None else ratings.weight)
    by_count = np.array([np.bincount(own, weight, extremes.max() + 1) for own in extremes]) / weight.sum()
    figure, (overall, by_item, by_person) = panels(3, 3, 3)
    for ax, shares in ((overall, counts.sum(1) / counts[0].sum()), (by_person, by_count)):
        _, lower, upper = band(shares[1:])
        ax.vlines(range(len(lower)), lower, upper, COLOURS[5], lw=min(9, 130 / len(lower)))
        ax.plot(band(shares[1:])[0], color=COLOURS[5], lw=1, label="predicted")
        ax.plot(shares[0], "o", color=INK, ms=min(4, 100 / len(lower)), label="observed")
        ax.set_ylim(0)
    alike = len({tuple(scale) for scale in ratings.scales}) == 1
    name_ticks(
        overall,
        ratings.scales[0] if alike else range(1, width + 1),
        "answer" if alike else "category, after reverse keys",
    )
    overall.set(ylabel="share of answers", title="all items")
    by_person.set(xlabel="extreme answers", ylabel="share of people", title="each person")
    shares = (counts / counts.sum(2, keepdims=True))[:, fitted.questionnaire.exists.T]
    agreement(by_item, shares[1:].mean(0), shares[0], "each item's categories")
    return finish(figure)


def style_and_extremes(fitted: FittedThresholds) -> Figure:
    """Style against the count of extreme answers.

    The two differ because a very high or low trait also gives extreme answers, which the model does not count as style.
    """
    style, trait = _scores(fitted, "style"), _scores(fitted, score_names(fitted.questionnaire)[0])
    count = _extremes(fitted)[0] + np.random.default_rng(0).uniform(-0.3, 0.3, len(style))
    figure, (ax,) = panels(1, 1, 3.4)
    if len(fitted.questionnaire.traits) > 1:
        scatter(ax, count, style)
    else:
        scatter(ax, count, style, c=np.abs(trait), cmap="viridis")
        figure.colorbar(ax.collections[0], label="trait's distance from zero", alpha=1)
    ax.set(xlabel="answers at either end of the scale (jittered)", ylabel="style")
    return figure


def trait_shift(fitted: FittedThresholds) -> Figure:
    """How trait scores move once style is modelled.

    The same items score up to 2,000 people twice: with each person's own style, and as if all had the typical one.
    """
    questionnaire, estimate, style = fitted.questionnaire, fitted.estimate, _scores(fitted, "style")
    chosen = np.flatnonzero(questionnaire.answers > 0)
    chosen = chosen[:: -(-len(chosen) // _PEOPLE)]
    unit = np.exp(np.asarray(estimate.style_mean)) if questionnaire.options.variant == "prm" else 1
    plain_items = {
        name: getattr(estimate, name) * unit
        for name in ("slope", "centre", "offset", "dif_centre")
        if getattr(estimate, name) is not None
    }
    parameters = estimate._replace(style_mean=None, style_sd=None, style_effect=None, **plain_items)
    people = questionnaire.people(chosen)._replace(style=None)
    before = score_people(replace(fitted.likelihood, variant="grm"), people, parameters, Inference()).mean
    figure, axes = panels(len(before), 3, 3.4 if len(before) == 1 else 2.4, sharex=True, sharey=True)
    for ax, name, own in zip(axes, score_names(questionnaire), before, strict=False):
        scatter(ax, own, _scores(fitted, name)[chosen] - own, c=style[chosen], cmap="viridis")
        ax.axhline(0, color=FAINT, lw=1, zorder=0)
        ax.set_title(plain(name) * (len(before) > 1), fontsize=9)
    figure.colorbar(axes[0].collections[0], ax=axes, label="style", alpha=1)
    return finish(figure, "trait, ignoring style", "change with style")


PICTURES = (category_curves, category_use, style_and_extremes, trait_shift)
