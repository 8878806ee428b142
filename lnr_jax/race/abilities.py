"""Abilities, speeds and item difficulties, for models of a test."""

import ast

import numpy as np
import xarray as xr
from jaxtyping import Float
from scipy import sparse

from lnr_jax.data.design import ONE, Axis, Covariate, Present, Slot, Term, as_matrix, row_shape
from lnr_jax.data.formula import Atom
from lnr_jax.data.labels import Factor
from lnr_jax.data.tiles import combine
from lnr_jax.errors import InputError, blame
from lnr_jax.inference.model import SiteDraws
from lnr_jax.race.trials import RaceVariables
from lnr_jax.regression.linear import Linear
from lnr_jax.regression.parameter import Predictor, labelled


class Scores:
    def __init__(
        self, mu: Linear, person: Factor, item: Factor, correct: Float[np.ndarray, "options #trials"], present: Present
    ) -> None:
        self._mu, self.axis, dim = mu, Axis.of(item), Axis.of(person).dim
        self._effects = {"ability": f"mu_match|{dim}", "speed": f"mu_Intercept|{dim}"}
        options, trials = shape = len(correct), len(item.codes)
        key = np.broadcast_to(correct.argmax(0), trials)
        # An item whose options are shuffled has a version for each place of its key.
        version = combine([item.codes, key])
        first, counts = np.unique(version, return_index=True, return_counts=True)[1:]
        rows = Slot(version * options + np.arange(options)[:, None], 1 / counts[version])
        shared = np.ones(mu.columns)
        for group in mu.groups:
            mu.split(shared)[group.site][:] = all(factor.name != person.name for factor in group.factors)
        mean_rows = as_matrix([rows], shape, len(first) * options).T
        self._design = mean_rows @ mu.matrix(mu.slots, shape) @ sparse.diags_array(shared)
        self._is_key = np.arange(options) == key[first, None]
        self._is_rival = ~self._is_key
        if present is not None:
            self._is_rival &= np.stack([np.bincount(version, offered) > 0 for offered in present], 1)
        shares = counts / np.bincount(item.codes)[item.codes[first]]
        self._by_item = sparse.csr_array((shares, (np.arange(len(first)), item.codes[first])))

    def report(self, draws: SiteDraws, effects: dict[str, xr.DataArray]) -> dict[str, xr.DataArray]:
        coefficients = self._mu.coefficients(draws)
        mu = (coefficients.reshape(-1, self._mu.columns) @ self._design.T).reshape(-1, *self._is_key.shape)
        lag = mu[:, self._is_key] - np.where(self._is_rival, mu, np.inf).min(2)
        difficulty = labelled((lag @ self._by_item).reshape(*coefficients.shape[:2], -1), [self.axis], per_unit=True)
        people = {name: effects[effect] for name, effect in self._effects.items() if effect in effects}
        return {name: x.copy(data=-x.values) for name, x in people.items()} | {"difficulty": difficulty}


def find_scores(mu: Predictor, variables: RaceVariables) -> Scores | None:
    """A model is one of a test if mu lets the options differ by item, and the data say which is correct."""
    assert isinstance(mu, Linear)
    named, table = variables.options.item, variables.table
    # What moves all options alike, such as (1 | item), cancels in a difficulty.
    terms: list[tuple[Term, list[Factor]]] = [(term, []) for term in mu.fixed.values()]
    terms += [(term, group.factors) for group in mu.groups for term in group.terms]
    contrasting = [[*term.variables, *by] for term, by in terms if row_shape([*term.slots, ONE])[0] > 1]
    used = {v.name for variables in contrasting for v in variables if isinstance(v, Factor)}
    with blame("data", "item"):
        column = str(table.column(named).name) if named else named is None and table.find("item")
        if not named and not (column in used and "match" in variables.special):
            return None
        if column not in used:
            raise InputError(f"all items are equally difficult unless mu has a term such as (match | {column}).")
        correct = variables.resolve(Atom("match", ast.Name("match")))
    assert isinstance(correct, Covariate)
    if len(correct.values) == 1:
        return None
    return Scores(mu, variables.person, table.factor(str(column)), correct.values, variables.present)
