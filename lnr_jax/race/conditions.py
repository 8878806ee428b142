"""What a fitted race predicts for conditions, in accuracy and milliseconds, and the contrasts between them."""

from dataclasses import replace
from functools import partial, reduce
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Array, Bool, Float
from scipy.special import ndtri

from lnr_jax.data.labels import label
from lnr_jax.errors import InputError
from lnr_jax.inference.runtime import start_runtime
from lnr_jax.inference.summary import INTERVAL
from lnr_jax.numerics.normal import hazard, log_survival
from lnr_jax.race.likelihood import TrialParameters
from lnr_jax.race.responses import positions, read_available
from lnr_jax.race.settings import RATE, Conditions, as_table, inputs_of, rows_for, with_settings
from lnr_jax.race.trials import race_variables
from lnr_jax.results.fitted import Section, thinned

if TYPE_CHECKING:
    from lnr_jax.race.fitted import FittedModel

DRAWS = 1000
_ROWS = 1024  # of the data, each with a person of its own, over which a condition is averaged
_DIMENSIONS = 200  # of their quasi-random effects
_POINTS = 40  # of log time
_REPORTED_LEVELS, _REPORT_DRAWS = 6, 400


@partial(jax.jit, static_argnums=2)
def _wins(
    values: TrialParameters, offered: Bool[Array, "options rows 1"], points: int
) -> Float[Array, "2 options rows draws"]:
    """Each accumulator's chance of winning, and that times its mean time when it does, by the trapezoid rule."""
    rivals = list(zip(values.mu, values.sigma, offered, strict=True))
    low, high = (
        reduce(jnp.minimum, (jnp.where(races, mu + reach * sigma, jnp.inf) for mu, sigma, races in rivals))
        for reach in (-5, 6)
    )
    step = (high - low) / (points - 1)

    def add(sums: list, point: Array) -> tuple[list, None]:
        y = low + point * step
        scores = [jnp.where(races, (y - mu) / sigma, -30) for mu, sigma, races in rivals]
        weight = step * jnp.exp(sum(map(log_survival, scores)))
        masses = [weight * hazard(z) / sigma for z, sigma in zip(scores, values.sigma, strict=True)]
        time = values.shift + jnp.exp(y)
        return [total + x for total, x in zip(sums, [*masses, *(time * x for x in masses)], strict=True)], None

    zeros = [jnp.zeros(jnp.broadcast_shapes(low.shape, jnp.shape(values.shift)), low.dtype)] * (2 * len(rivals))
    sums, _ = jax.lax.scan(add, zeros, jnp.arange(points, dtype=low.dtype))
    return jnp.stack(sums).reshape(2, len(rivals), *sums[0].shape)


def _measures(fitted: "FittedModel", condition: dict[str, Any], draws: xr.Dataset, seed: int) -> dict[str, np.ndarray]:
    """By draw. Every draw and condition has the same quasi-random people, so that they add no noise to a contrast."""
    from scipy.stats.qmc import Sobol

    trials, (eligible, settings) = fitted.trials, rows_for(fitted, condition)
    picks, *uniforms = Sobol(_DIMENSIONS, rng=seed).random(_ROWS).T
    table = with_settings(fitted, rows := eligible[(picks * len(eligible)).astype(int)], settings)
    available = read_available(table, fitted.data, trials.accumulators, trials.nogo, whole=False)
    own = replace(trials, person=replace(trials.person, codes=trials.person.codes[rows]), available=available)
    variables = replace(race_variables(table, own, fitted.data, fitted.options), fitted=True)
    formulas = fitted.formulas(draws, variables, new_people=trials.person.name not in settings, without=RATE)
    normals, values = cycle(ndtri(np.clip(uniforms, 1e-9, 1))), {}
    for name, formula in formulas.items():
        linear = formula.linear(np.arange(_ROWS))
        for design, root, levels in formula.new:
            for column in root.T:
                z = np.array(list(islice(normals, levels)))
                linear = linear + (design * z[..., None]).astype(np.float32) @ column.astype(np.float32)
        values[name] = formula.natural(linear).astype(np.float32)
    if fitted.options.ar1:
        values["sigma"] = values["sigma"] / np.sqrt(1 - draws["rho"].values.ravel() ** 2)
    options = len(trials.accumulators)
    offered = np.ones((options, _ROWS), bool) if available is None else available
    spread = np.quantile(values["sigma"].max(0) / values["sigma"].min(0).clip(0.05), 0.99)
    points = _POINTS * int(np.ceil(spread / 3))  # the widest accumulator sets the range, and the narrowest the step
    chance, time = np.asarray(_wins(fitted.by_option(values), offered[..., None], points), float)
    timed, found = (np.arange(options) != trials.nogo)[:, None, None], {}
    kinds: dict[str, Any] = {"mean_rt_ms": timed}
    if trials.key is not None:
        key = positions(table, trials.stimulus, trials.accumulators) if trials.stimulus else np.zeros(_ROWS, int)
        correct = (np.arange(options)[:, None] == key)[..., None]
        found["accuracy"] = (chance * correct).sum(0).mean(0)
        kinds |= {"correct_rt_ms": timed & correct, "error_rt_ms": timed & ~correct}
    found |= {name: 1000 * (time * x).sum((0, 1)) / (chance * x).sum((0, 1)) for name, x in kinds.items() if x.any()}
    return found | {f"share[{name}]": x.mean(0) for name, x in zip(trials.accumulators, chance, strict=True)}


def _draws_by_condition(fitted: "FittedModel", conditions: pd.DataFrame, seed: int, count: int) -> list[dict]:
    draws = thinned(fitted.posterior, count)
    with start_runtime() as runtime:
        return runtime.map(lambda row: _measures(fitted, row, draws, seed), conditions.to_dict("records"))


def _table(rows: dict[tuple, np.ndarray], names: list[str]) -> pd.DataFrame:
    values = np.array(list(rows.values()))
    lower, upper = np.quantile(values, INTERVAL, 1)
    columns = {"estimate": values.mean(1), "sd": values.std(1, ddof=1), "lower": lower, "upper": upper}
    return pd.DataFrame(columns, pd.MultiIndex.from_tuples(rows, names=[*names, "measure"]))


def _predictions(conditions: pd.DataFrame, found: list[dict]) -> pd.DataFrame:
    labels = conditions.map(label).itertuples(index=False)
    rows = {(*row, name): x for row, own in zip(labels, found, strict=True) for name, x in own.items()}
    return _table(rows, list(conditions))


def _contrasts(conditions: pd.DataFrame, found: list[dict]) -> pd.DataFrame:
    rows, references = dict[tuple, np.ndarray](), dict[tuple, tuple[str, dict]]()
    for (value, *within), own in zip(conditions.map(label).itertuples(index=False), found, strict=True):
        first, base = references.setdefault(tuple(within), (value, own))
        if own is not base:
            rows |= {(f"{value} - {first}", *within, name): own[name] - base[name] for name in own if name in base}
    if not rows:
        raise InputError(f"a contrast takes at least two values of {conditions.columns[0]}.")
    return _table(rows, list(conditions)).assign(p_positive=[(x > 0).mean() for x in rows.values()])


def predict(fitted: "FittedModel", conditions: Conditions, seed: int) -> pd.DataFrame:
    return _predictions(table := as_table(fitted, conditions), _draws_by_condition(fitted, table, seed, DRAWS))


def contrast(fitted: "FittedModel", conditions: Conditions, seed: int) -> pd.DataFrame:
    return _contrasts(table := as_table(fitted, conditions), _draws_by_condition(fitted, table, seed, DRAWS))


def report_sections(fitted: "FittedModel") -> list[Section]:
    """For the formulas' factors with the fewest levels."""
    sections, room = [], _REPORTED_LEVELS
    text = (
        "Accuracy and mean times that the race gives in the population of people, without contaminants or a deadline, "
        "and each level's difference from the first. lnr-jax predict gives other conditions, with more draws."
    )
    for name, factor in sorted(fitted.factors.items(), key=lambda item: len(item[1].levels)):
        if 1 < len(factor.levels) <= room and name in inputs_of(fitted):
            room -= len(factor.levels)
            found = _draws_by_condition(fitted, conditions := as_table(fitted, name), 0, _REPORT_DRAWS)
            table = pd.concat([_predictions(conditions, found), _contrasts(conditions, found)])
            shares = table.index.get_level_values(-1).str.startswith("share[") & (fitted.trials.key is not None)
            sections.append(Section(f"By {name}", text, table[~shares]))
    return sections
