"""The verdict on fit: where the data differ from their replicates, beyond chance and by enough to matter.

With enough data every model is rejected, so a gap counts only if it passes both tests. A family says what to compare.

Replicates come in pairs that share a draw of the parameters. If the model is right, the data are no further from the
replicates' mean than a replicate is from its own draw's mean, which the differences within pairs measure.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Real
from scipy.special import stdtrit

from lnr_jax.errors import listing

FALSE_ALARM = 0.03  # at most, over all statistics; shared equally among their kinds
_LISTED = 6  # gaps in one sentence
_MOST_NAMED = 5  # people
_MOST = 0.7  # of a gap
_STANDS_OUT = 3.5  # sds of a person's own replicates

BySet = Float[np.ndarray, "sets statistics"]  # the data, and then the pairs of replicates
Influence = Callable[[int], Float[np.ndarray, "sets people"]]


class Kind(NamedTuple):
    title: str
    unit: str
    digits: int


class Check(NamedTuple):
    """Some statistics of one kind."""

    kind: Kind
    names: list[str]
    values: BySet  # in the kind's unit
    tolerance: float | Float[np.ndarray, " statistics"]  # the largest gap that would not matter
    advice: str
    scores: BySet | None = None  # the same on a scale where they are nearly normal, if `values` are not
    least_sd: float | Float[np.ndarray, " statistics"] = 0.0  # of the scores, for events that replicates seldom have
    influence: Influence | None = None  # from a statistic's position to each person's part in it, up to a factor
    depth: int = 1  # how many variables pick out their rows; the broadest gaps are named first


class Adequacy(NamedTuple):
    misfits: list[str]
    table: pd.DataFrame


def ratio(top: np.ndarray, bottom: np.ndarray, least: int = 1) -> np.ndarray:
    """Return `top` over `bottom`, or NaN where `bottom` is below `least`."""
    return np.where(bottom >= least, top, np.nan) / np.maximum(bottom, 1)


def share_scores(shares: BySet, totals: Real[np.ndarray, " #statistics"]) -> tuple[BySet, np.ndarray]:
    """Return `Check.scores` and `Check.least_sd` for shares of so many observations, by the arcsine transform."""
    return np.arcsin(np.sqrt(shares)), 0.5 / np.sqrt(np.maximum(totals, 1))


def share_check(
    kind: Kind,
    names: list[str],
    hits: Real[np.ndarray, "sets statistics"],
    totals: Real[np.ndarray, "sets #statistics"],
    tolerance: float,
    advice: str,
    influence: Influence | None,
) -> Check:
    """Return a check of percentages, whose `tolerance` is in points."""
    shares = ratio(hits, totals)
    return Check(kind, names, 100 * shares, tolerance, advice, *share_scores(shares, totals[0]), influence)


def _compare(checks: Sequence[Check]) -> pd.DataFrame:
    """A row for each statistic that the data and most replicates have."""
    sizes = [len(check.names) for check in checks]
    values = np.concatenate([check.values for check in checks], 1)
    scores = np.concatenate([check.values if check.scores is None else check.scores for check in checks], 1)
    table = pd.DataFrame({
        "statistic": [name for check in checks for name in check.names],
        "kind": np.repeat([check.kind.title for check in checks], sizes),
        "observed": values[0],
        "tolerance": np.concatenate([np.broadcast_to(x.tolerance, n) for x, n in zip(checks, sizes, strict=True)]),
        "least_sd": np.concatenate([np.broadcast_to(x.least_sd, n) for x, n in zip(checks, sizes, strict=True)]),
        "depth": np.repeat([check.depth for check in checks], sizes),
        "check": np.repeat(np.arange(len(checks)), sizes),
        "position": np.concatenate([np.arange(size) for size in sizes]),
    })  # fmt: skip
    known = np.isfinite(values) & np.isfinite(scores)
    whole_pairs = known[1::2] & known[2::2]
    defined = known[0] & (whole_pairs.mean(0) > 0.5)
    table, pairs = table[defined], whole_pairs[:, defined].sum(0)
    values, scores = (np.where(known, x, np.nan)[:, defined] for x in (values, scores))
    variance = np.maximum(np.nanmean((scores[1::2] - scores[2::2]) ** 2, 0) / 2, table.least_sd**2 + 1e-18)
    variance += np.nanvar(scores[1:], 0) / pairs  # at most that of the replicates' mean
    table = table.assign(
        predicted=np.nanmean(values[1:], 0),
        sd=np.nanstd(values[1:], 0, ddof=1),
        z=(scores[0] - np.nanmean(scores[1:], 0)) / np.sqrt(variance),
    )
    level = FALSE_ALARM / max(table.kind.nunique(), 1) / table.groupby("kind").z.transform("size")
    beyond_chance = table.z.abs() > -stdtrit(pairs, level / 2)
    size = (table.observed - table.predicted).abs() / table.tolerance
    return table.assign(size=size, misfit=beyond_chance & (size > 1))


def _causes(parts: Float[np.ndarray, "sets people"]) -> list[int]:
    """The few people, if there are such, who stand out from their own replicates and make up most of a gap."""
    excess = parts[0] - parts[1:].mean(0)
    excess = excess * np.sign(excess.sum())
    stands_out = (excess > _STANDS_OUT * parts[1:].std(0)) & (excess > 0.1 * excess.sum())
    few = min(_MOST_NAMED, (len(excess) + 1) // 4)
    if stands_out.sum() > few or excess[stands_out].sum() < _MOST * excess.sum():
        return []
    return np.argsort(-excess * stands_out)[: stands_out.sum()].tolist()


def _sentence(gaps: pd.DataFrame, checks: Sequence[Check], people: Sequence[str]) -> str:
    """Describe one kind's gaps, the broadest and then the clearest first.

    The advice is for the first gap in a condition.
    """
    gaps = gaps.assign(unclear=-gaps.z.abs()).sort_values(["depth", "unclear"], kind="stable")
    advice = checks[gaps.check.iloc[(gaps.depth > 0).argmax()]].advice
    first = gaps.iloc[0]
    check = checks[first.check]
    title, unit, digits = check.kind
    listed = "; ".join(
        f"{row.statistic} is {row.observed:.{digits}f}{unit}, and the model gives {row.predicted:.{digits}f}{unit}"
        for row in gaps.head(_LISTED).itertuples()
    )
    more = f" (and {len(gaps) - _LISTED} more, in fit_checks.csv)" if len(gaps) > _LISTED else ""
    sentences = [f"The model misses {title}: {listed}{more}."]
    if check.influence is not None and (causes := _causes(check.influence(first.position))):
        whose = f"{'person' if len(causes) == 1 else 'people'} {listing(people[i] for i in causes)}"
        sentences.append(f"Most of the {'first ' * (len(gaps) > 1)}gap comes from {whose}: look at their data.")
    return " ".join([*sentences, advice])


def judge_fit(checks: Sequence[Check], people: Sequence[str]) -> Adequacy:
    """A sentence for each kind of statistic that the model misses, and a table of all, the misfits first."""
    if not checks:
        return Adequacy([], pd.DataFrame())
    table = _compare(checks).sort_values(["misfit", "size"], ascending=False, kind="stable")
    misfits = [_sentence(gaps, checks, people) for _, gaps in table[table.misfit].groupby("kind", sort=False)]
    shown = table.set_index("statistic")[["observed", "predicted", "sd", "tolerance", "misfit"]]
    return Adequacy(misfits, shown.astype({"misfit": int}))
