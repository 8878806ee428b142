"""The effects of one group term, such as `(1 + match | person)`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float, Shaped

from lnr_jax.data import formula
from lnr_jax.data.design import Axis, Slot, Term, Variables, stack
from lnr_jax.data.labels import Factor
from lnr_jax.data.tiles import combine
from lnr_jax.errors import InputError
from lnr_jax.inference.effects import MAX_COLUMNS
from lnr_jax.inference.model import SiteDraws
from lnr_jax.numerics.arrow import Values
from lnr_jax.regression.parameter import Parameter, labelled
from lnr_jax.regression.population import GroupEffect, GroupSites
from lnr_jax.regression.priors import PriorBook

_KNEE = 0.05  # of an sd's default prior scale; above this, the engines move an sd itself and not its log
_MAX_PADDING = 2  # nested levels join the people's blocks unless that more than doubles their number


def cross(factors: list[Factor]) -> Factor:
    """Return the combinations of the factors that occur, labelled "a, b"."""
    if len(factors) == 1:
        return factors[0]
    columns = np.broadcast_arrays(*(factor.codes for factor in factors))
    codes = combine([column.ravel() for column in columns])
    first = np.unique(codes, return_index=True)[1]
    parts = [np.array(f.levels, object)[column.ravel()[first]] for f, column in zip(factors, columns, strict=True)]
    labels = [", ".join(row) for row in zip(*parts, strict=True)]
    order = np.lexsort([pd.Index(f.shown).get_indexer(part) for f, part in zip(factors, parts, strict=True)][::-1])
    return Factor(
        ":".join(f.name for f in factors), codes.reshape(columns[0].shape), labels, [labels[i] for i in order]
    )


def _seat(group: Factor, person: Factor) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return each level's place in the site, and the site's shape, as `GroupSites` has it."""
    count, people = len(group.levels), len(person.levels)
    levels, persons = np.broadcast_arrays(group.codes, person.codes)
    owner = np.zeros(count, int)
    owner[levels] = persons
    rank = pd.Series(owner).groupby(owner).cumcount().to_numpy()
    if people > 1 and (owner[levels] == persons).all() and (rank.max() + 1) * people <= _MAX_PADDING * count:
        return rank * people + owner, (int(rank.max()) + 1, people)
    return np.arange(count), (count,)


def group_names(prefix: str, terms: list[Term], axis: Axis) -> tuple[list[str], str]:
    """Return the name of each term's effects, and that of their common site."""
    names = [f"{prefix}_{name}|{axis.dim}" for name in (*(t.name for t in terms), "+".join(t.name for t in terms))]
    return names[:-1], names[-1]


class GroupEffects:
    def __init__(self, parameter: Parameter, group: formula.Group, variables: Variables, book: PriorBook) -> None:
        self.factors = variables.grouping(group.by)
        self.grouping = cross(self.factors)
        if len(self.grouping.levels) < 2:
            raise InputError(f"{self.grouping.name} has one level, so it cannot have group effects. Remove the term.")
        self.terms = variables.code(group.terms)
        self.columns = sum(term.size for term in self.terms)
        if self.columns > MAX_COLUMNS:
            raise InputError(f"a group term has {self.columns} columns; the limit is {MAX_COLUMNS}.")
        self._seats, self.shape = _seat(self.grouping, variables.person)
        self.size = int(np.prod(self.shape)) * self.columns
        self.axis = Axis.of(self.grouping)
        self._means: dict[int, str] = {}  # fixed sites, by the position of the term that they centre

        self.names, self.site = group_names(parameter.link.prefix + parameter.name, self.terms, self.axis)
        self.correlation = f"cor_{self.site}" if group.correlated and self.columns > 1 else None
        self.constants: dict[str, Any] = {}
        for name, term in zip(self.names, self.terms, strict=True):
            scale = parameter.group_sd / term.unit
            prior = book.prior(f"sd_{name}", f"half_normal({scale:.3g})", term.labels, term.shape, low=0)
            self.constants[f"sd_{name}"] = replace(prior, knee=np.float64(_KNEE * scale))
        self.in_use = np.ones((self.size // self.columns, self.columns))  # by seat; 0 where effects are held at zero
        if parameter.usual is not None and variables.person.name in (factor.name for factor in self.factors):
            held = self.grouping.codes[..., parameter.usual]
            self.in_use[self._seats[held]] = 0
        if self.correlation:
            self.constants[self.correlation] = np.float64(book.concentration(self.correlation, "lkj(2)"))
        offset = self._seats[self.grouping.codes] * self.columns
        self.slots = [Slot(offset + slot.column, slot.value) for slot in stack(self.terms)]

    def claim_means(self, fixed: dict[str, Term]) -> None:
        """Take out of `fixed` the terms that are also this group's, and centre the site on them.

        The data pin down fixed plus group effect. With that sum as the site, the engines can hold it still
        while the population's mean, sds and correlations move.
        """
        for position, term in enumerate(self.terms):
            for name in [n for n, other in fixed.items() if (other.name, other.axes) == (term.name, term.axes)]:
                self._means[position] = name
                del fixed[name]

    @property
    def sites(self) -> GroupSites:
        named = enumerate(zip(self.names, self.terms, strict=True))
        effects = tuple(GroupEffect(name, term.size, self._means.get(position)) for position, (name, term) in named)
        return GroupSites(self.site, effects, self.correlation, self.shape)

    def deviations(self, draws: SiteDraws) -> Float[np.ndarray, "chain draw seats columns"]:
        batch = draws[self.site].shape[:2]
        deviations = draws[self.site].reshape(*batch, -1, self.columns) - self.sites.mean(draws, batch)[:, :, None]
        return deviations if self.in_use.all() else deviations * self.in_use

    def start(
        self, coefficients: Float[np.ndarray, " size"], fixed: dict[str, np.ndarray], least_sd: float
    ) -> dict[str, np.ndarray]:
        effects = coefficients.reshape(-1, self.columns)
        sds = self.by_term(effects[self._seats].std(0))
        start = {f"sd_{name}": np.maximum(sd, least_sd / term.unit).reshape(term.shape) for name, term, sd in sds}
        if self.correlation:
            start[self.correlation] = np.eye(self.columns)
        return start | {self.site: effects.reshape(*self.shape, self.columns) + self.sites.mean(fixed)}

    def by_term(self, values: Shaped[Values, "*batch columns"]) -> list[tuple[str, Term, Values]]:
        pieces = values.__array_namespace__().split(values, np.cumsum([term.size for term in self.terms])[:-1], axis=-1)
        return list(zip(self.names, self.terms, pieces, strict=True))

    def by_level(self, effects: Shaped[np.ndarray, "chain draw seats columns"]) -> dict[str, xr.DataArray]:
        by_term = self.by_term(effects[:, :, self._seats])
        return {name: labelled(x, [self.axis, *term.axes], per_unit=True) for name, term, x in by_term}

    def report(self, draws: SiteDraws) -> dict[str, xr.DataArray]:
        named = zip(self.names, self.terms, strict=True)
        variables = {f"sd_{name}": labelled(draws[f"sd_{name}"], term.axes) for name, term in named}
        if self.correlation:
            columns = [f"{t.name}={x.replace(', ', ':')}" if x else t.name for t in self.terms for x in t.labels]
            first, second = np.triu_indices(self.columns, 1)
            pairs = [f"{columns[i]}, {columns[j]}" for i, j in zip(first, second, strict=True)]
            root = draws[self.correlation]
            axis = Axis(f"pair_{self.site}", pairs, pairs)
            variables[self.correlation] = labelled((root @ root.mT)[..., first, second], [axis])
        return variables | self.by_level(self.deviations(draws))
