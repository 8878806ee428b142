"""What was read of a race's trials, and what looks wrong with them."""

from contextlib import suppress

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy.special import bdtrc

from lnr_jax.data.options import SECONDS, Data
from lnr_jax.data.sources import BLANK
from lnr_jax.data.syntax import names_in, parse
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError, listing
from lnr_jax.race.deadlines import reads_rt
from lnr_jax.race.responses import positions
from lnr_jax.race.trials import Trials

_FALSE_ALARM = 0.001  # of a pile, over all people
_EDGE, _EDGE_GAP = 20, 0.04  # the slowest so many trials span less than this share of the way from the median
_ANTICIPATION, _MANY_ANTICIPATIONS = 0.2, 0.05  # seconds, and a share of a person's trials
_NEGLIGIBLE, _NEARLY_ALL = 0.002, 0.9  # shares of the trials, and of the rows left out for one reason
_ENOUGH = 30  # trials to judge a person, or errors to judge an item


def _piled_up(
    rt: Float[np.ndarray, " answers"], group: Int[np.ndarray, " answers"], step: float
) -> Bool[np.ndarray, " groups"]:
    """Of the times within 5% of a group's longest, far more than a fifth lie within 1%; or within 5 steps and 1."""
    longest = pd.Series(rt).groupby(group).transform("max").to_numpy()
    steps = np.ceil(0.01 * longest / step) if step else 0
    widths = ((steps - 0.5) * step, (5 * steps - 0.5) * step) if step else (0.01 * longest, 0.05 * longest)
    top, near = (np.bincount(group, longest - rt <= width).astype(int) - 1 for width in widths)
    return (2 * top > near) & (bdtrc(top - 1, near, 0.2) < _FALSE_ALARM / len(top))


def _without_response(rows: Table, options: Data, trials: Trials) -> Bool[np.ndarray, " rows"]:
    """Mark the trials that have no valid answer, among rows that were left out."""
    answered = rows.numbers_or_nan(options.rt) > 0
    if options.timeout:  # then a time of 0 beside a response is a fault of recording
        answered[:] = True
    if options.accuracy:
        answered &= np.isin(rows.numbers_or_nan(options.accuracy), (0, 1))
    elif rows.find(options.response):
        answered &= positions(rows, options.response, trials.accumulators) >= 0
    is_trial = np.ones(len(rows), bool)
    if trials.stimulus and rows.find(trials.stimulus):
        is_trial = positions(rows, trials.stimulus, trials.accumulators) >= 0
    return is_trial & ~answered


def _lost_time_outs(table: Table, options: Data, trials: Trials) -> dict[str, object]:
    """Find the reasons for leaving rows out that pick on trials with no response, however those are coded."""
    outcomes = {table.find(name) for name in (options.rt, options.accuracy or options.response)}
    slowest, counts = trials.rt.max() / SECONDS[options.time_unit], {}
    for reason in table.dropped.keys() - {BLANK}:
        rows = table.excluded(reason).as_spelled()
        with suppress(InputError):  # rows that were left out need not be readable
            silent = _without_response(rows, options, trials)
            names = names_in(parse(reason)) if reason in options.exclude else set()
            by_outcome = "data.window" in reason or outcomes & set(map(table.find, names))
            if not by_outcome:
                silent |= rows.numbers_or_nan(options.rt) >= slowest
            if silent.sum() >= _NEGLIGIBLE * len(table) and (by_outcome or silent.mean() > _NEARLY_ALL):
                counts[reason] = silent.sum()
    text = (
        f"{sum(counts.values()):,} trials that seem to have had no response are left out ({listing(sorted(counts))}). "
        "Those are the slowest trials, so this biases the estimates. Declare them in data.timeout and data.deadline."
    )
    return {text: counts and not options.nogo}


def _censoring(table: Table, options: Data, trials: Trials) -> dict[str, object]:
    answered = trials.response >= 0
    rt, people = trials.rt[answered], np.array(trials.person.levels)
    step = trials.rounding.step if trials.rounding else 0
    piled = people[np.flatnonzero(_piled_up(rt, trials.person.codes[answered], step))]
    heaped = len(piled) or _piled_up(rt, np.zeros(len(rt), int), step)[0]
    whose = f"of {len(piled):,} of the {len(people):,} people ({listing(piled, 5)})" if len(piled) else "of all"
    middle, edge = np.partition(rt, ranks := [len(rt) // 2, max(len(rt) - _EDGE, 0)])[ranks]
    declared = options.timeout or options.nogo or (options.window and options.window[1])
    cut_off = len(rt) > 10 * _EDGE and rt.max() - edge < _EDGE_GAP * (rt.max() - middle)
    by_time = [
        condition
        for condition in options.exclude
        if reads_rt(condition, table, options) and (table.excluded(condition).numbers_or_nan(options.rt) > 0).any()
    ]
    return {
        f"Times pile up at the longest time {whose}. If those trials ran out of time, the estimates are biased until "
        "data.timeout and data.deadline say so.": heaped,
        f"The times end abruptly at {rt.max():.4g} s. If slower trials were removed, the estimates are biased until "
        "data.window says so.": cut_off and not (heaped or declared or by_time),
        f"data.exclude removes trials by their time ({listing(by_time)}), which biases the estimates. Use "
        "data.window, which the likelihood allows for, or for trials with no response data.timeout.": by_time,
    }


def _odd_people(trials: Trials, correct: Bool[np.ndarray, " trials"] | None) -> dict[str, object]:
    answered, people = trials.response >= 0, np.array(trials.person.levels)
    rt, person = trials.rt[answered], trials.person.codes[answered]
    counts, hashes = np.bincount(person, minlength=len(people)), pd.util.hash_array(rt)
    odd_ones, digests = np.zeros((2, len(people)), np.uint64)
    np.bitwise_xor.at(odd_ones, person, hashes)  # a time that occurs twice cancels
    np.add.at(digests, person, hashes)
    repeated = (counts >= _ENOUGH) & ((odd_ones == 0) | pd.Index(digests).duplicated(keep=False))
    for suspect in np.flatnonzero(repeated):  # a few distinct times can agree by chance
        repeated[suspect] = len(np.unique(rt[person == suspect])) >= _ENOUGH / 2
    hasty = np.bincount(person, rt < _ANTICIPATION, len(people)) > np.maximum(_MANY_ANTICIPATIONS * counts, 2)
    doubts: dict[str, object] = {
        f"These people have every time twice, or another person's times: {listing(people[repeated])}. Check for "
        "repeated rows or files.": repeated.any(),
        f"These people answered over {_MANY_ANTICIPATIONS:.0%} of their trials within {_ANTICIPATION} s: "
        f"{listing(people[hasty])}.": hasty.any() and np.median(rt) > 2 * _ANTICIPATION,
    }
    if correct is not None:
        known, codes = trials.choice >= 0, trials.person.codes
        total = np.bincount(codes, known)
        above_chance = np.bincount(codes, known * (correct - 1 / trials.offered)) / np.maximum(total, 1)
        guessing = (total >= _ENOUGH) & (above_chance < 0.05)
        text = f"These people are near or below chance: {listing(people[guessing])}. Check their keys and coding."
        doubts[text] = guessing.any() and (np.median(above_chance) > 0.15 or np.median(above_chance) < -0.15)
    return doubts


def _unchosen(table: Table, options: Data, trials: Trials, correct: np.ndarray | None) -> dict[str, object]:
    column = table.find(options.item or "item")
    if correct is None or column is None or options.available or len(trials.accumulators) < 3:
        return {}
    (codes, items), known = table.as_spelled().texts(column), trials.choice >= 0
    chosen = np.zeros((len(items), len(trials.accumulators)), bool)
    chosen[codes[known], trials.choice[known]] = True
    lacking = np.flatnonzero(~chosen.all(1) & (np.bincount(codes, known & ~correct) >= 2 * _ENOUGH))
    named = (f"{items[j]} ({listing(np.array(trials.accumulators)[~chosen[j]])})" for j in lacking)
    return {
        f"Nobody chose these options: {listing(named)}. If they were not offered, use data.available.": len(lacking)
    }


def audit_trials(table: Table, options: Data, trials: Trials) -> tuple[list[str], list[str]]:
    """Facts, and doubts."""
    counts, late = np.bincount(trials.person.codes), trials.response < 0
    correct = None if trials.key is None else trials.choice == trials.key
    rt, deadlines = trials.rt[~late], trials.rt[late]
    chosen = np.bincount(trials.choice + 1, minlength=len(trials.accumulators) + 1)[1:]
    facts = [
        f"People ({trials.person.name}): {len(counts):,}, with {counts.min():,} to {counts.max():,} trials each",
        f"Responses: {listing((f'{x} {n:,}' for x, n in zip(trials.accumulators, chosen, strict=True)), len(chosen))}",
        f"Times{f' (read in {options.time_unit})' * (options.time_unit != 's')}: {rt.min():.3f} to {rt.max():.3f} s, "
        f"median {np.median(rt):.3f} s",
    ]
    if late.any():
        title = "Time-outs" if trials.nogo is None else "Withheld"
        facts.append(f"{title}: {late.sum():,}, with deadlines of {deadlines.min():g} to {deadlines.max():g} s")
    if trials.rounding:
        how = "to the nearest" if options.rounding == "nearest" else f"{options.rounding} to a multiple of"
        facts.append(f"Times are taken as rounded {how} {trials.rounding.step:g} s (data.resolution, data.rounding)")
    if trials.window is not None:
        facts.append(f"Window: {trials.window.low.min():g} to {trials.window.high.max():g} s")
    if trials.available is not None:
        facts.append(f"Options on a trial: {trials.offered.min()} to {trials.offered.max()}")
    if correct is not None:
        flawless = np.bincount(trials.person.codes, (trials.choice >= 0) & ~correct) == 0
        facts.append(f"Correct: {correct[trials.choice >= 0].mean():.1%} of the responses")
        if flawless.any():
            facts.append(f"People with no errors: {listing(np.array(trials.person.levels)[flawless])}")
    doubts = _lost_time_outs(table, options, trials) | _censoring(table, options, trials) | _odd_people(trials, correct)
    doubts[
        f"Every response is {trials.accumulators[0]!r}, so this is a race of one accumulator. If there were other "
        "options, list all in data.accumulators; if not, list this one."
    ] = len(trials.accumulators) == 1 and not options.accumulators
    doubts |= _unchosen(table, options, trials, correct)
    return facts, [text for text, applies in doubts.items() if applies]
