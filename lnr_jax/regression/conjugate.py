"""Conjugate draws for a formula whose rows are Gaussian, with independent or AR(1) residuals.

Row r's innovation is residual[r] - link[r] * residual[previous row], and has precision weight[r].
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int
from scipy import sparse

from lnr_jax.inference.model import Sites
from lnr_jax.inference.sites import Layout, Site
from lnr_jax.numerics.arrow import Arrow, Values, join
from lnr_jax.numerics.gaussian import draw_arrow
from lnr_jax.regression.linear import Linear
from lnr_jax.regression.priors import Prior


def is_inverse_gamma(prior: Prior) -> bool:
    return prior.family == "inv_gamma_variance" and prior.high is None


def draw_sds(key: Array, priors: dict[str, Prior], evidence: dict[str, tuple[Array, Array]]) -> Sites:
    """Draw sds from their full conditionals, given how many deviations each governs and their sum of squares."""
    if not evidence:
        return {}
    shapes = [jnp.ravel(priors[name].arguments[0] + count / 2) for name, (count, _) in evidence.items()]
    gammas = jnp.split(jax.random.gamma(key, jnp.concatenate(shapes)), np.cumsum([len(x) for x in shapes])[:-1])
    scales = {name: priors[name].arguments[1] + squares / 2 for name, (_, squares) in evidence.items()}
    return {name: jnp.sqrt(x / g.reshape(x.shape)) for (name, x), g in zip(scales.items(), gammas, strict=True)}


def group_evidence(linear: Linear, coefficients: Float[Values, " columns"]) -> dict[str, tuple[Values, Values]]:
    """Return what `draw_sds` needs for the uncorrelated group effects whose variances are inverse gamma."""
    pieces, evidence = linear.split(coefficients), {}
    for group in (group for group in linear.groups if not group.correlation):
        deviations = pieces[group.site].reshape(-1, group.columns)
        for name, term, squares in group.by_term((deviations * deviations).sum(0)):
            if is_inverse_gamma(linear.constants[f"sd_{name}"]):
                evidence[f"sd_{name}"] = len(deviations), squares.reshape(term.shape)
    return evidence


class Pattern(NamedTuple):
    """The precision's entries as sums of products, each times the weight of a class of rows and a power of its link."""

    entry: Int[Values, " products"]
    factor: Int[Values, " products"]
    product: Float[Values, " products"]
    example: Int[Values, " classes"]  # a row of each class
    column: Int[Values, " drawn"]  # of the design, in the arrow's order


class Effects:
    """Draws at once all coefficients that have a Gaussian prior and fit in the arrow, given the others."""

    def __init__(self, linear: Linear, design: sparse.csr_array, lagged: sparse.csr_array, classes: np.ndarray) -> None:
        """`lagged` is the design of each row's predecessor. Rows of one class share their weight and link."""
        self._linear = linear
        sites = {g.site: Site((*g.shape, g.columns), 1 if g.in_person_plate else None, 0) for g in linear.sites.groups}
        for name, term in linear.fixed.items():
            if linear.constants[name].family in ("normal", "flat") and linear.constants[name].low is None:
                sites[name] = Site(term.shape, None, 0)
        layout = Layout(sites)
        self.sites, self._partition = layout.whitened, layout.partition._replace(loose=0)
        if not self.sites:
            return
        self._columns = linear.split(np.arange(design.shape[1]))
        shared, _, blocks = layout.partition.split(layout.pack(self._columns))
        column = join(shared, shared[:0], blocks)
        self._place = np.full(design.shape[1], -1)
        self._place[column] = np.arange(len(column))
        now, before, count = design[:, column], lagged[:, column], classes.max() + 1
        parts = []
        for power, left, right in ((0, now, now), (1, now, before), (1, before, now), (2, before, before)):
            row, other, kind, product = _products_by_class(left, right, classes)
            parts.append(pd.DataFrame({"entry": self._entry(row, other), "factor": power * count + kind, "x": product}))
        sums = pd.concat(parts).query("entry >= 0").groupby(["entry", "factor"], as_index=False).x.sum()
        example = np.unique(classes, return_index=True)[1]
        entry, factor = sums[["entry", "factor"]].to_numpy(np.int32).T
        self.pattern = Pattern(entry, factor, sums.x.to_numpy(), example, column)

    def _entry(self, row: np.ndarray, column: np.ndarray) -> np.ndarray:
        """The place in the border, the coupling and the blocks end to end; -1 for the coupling's mirror image."""
        shared, _, people, block = self._partition
        within = column - shared
        in_block = shared * (shared + people * block) + (row - shared) * block + within % max(block, 1)
        in_border = np.where(within < 0, row * shared + column, shared * shared + row * people * block + within)
        return np.where(row < shared, in_border, np.where(within < 0, -1, in_block))

    def _priors(self, sites: Sites, constants: dict) -> list[tuple[str, Array, Float[Array, "#levels width width"]]]:
        """Return each site's name, its coefficients' prior mean, and each level's prior precision."""
        priors = [(g.site, jnp.zeros(()), g.precision(sites)[None]) for g in self._linear.sites.groups]
        for name in self._linear.fixed.keys() & self.sites:
            mean, sd = constants[name].arguments if constants[name].family == "normal" else (0.0, jnp.inf)
            priors.append((name, jnp.ravel(mean), jnp.reshape(jnp.asarray(sd) ** -2, (-1, 1, 1))))
        return sorted((prior for prior in priors if prior[0] in self.sites), key=lambda prior: prior[0])

    def draw(
        self, key: Array, sites: Sites, constants: dict, pattern: Pattern, coefficients: Float[Array, " columns"],
        slope: Float[Array, " columns"], weight: Float[Array, " rows"], link: Float[Array, " rows"],
    ) -> Float[Array, " columns"]:  # fmt: skip
        """New coefficients. `slope` is the gradient of the rows' log-density at the present ones."""
        shared, _, people, block = self._partition
        weight, link = (x[pattern.example].astype(float) for x in (weight, link))
        factors = jnp.concatenate([weight, -weight * link, weight * link * link])
        edges = np.cumsum([shared * shared, shared * people * block, people * block * block])
        products = pattern.product * factors[pattern.factor]
        entries = jax.ops.segment_sum(products, pattern.entry, edges[-1], indices_are_sorted=True)
        for name, mean, precision in self._priors(sites, constants):
            columns = self._columns[name].reshape(-1, precision.shape[1])
            offset = (coefficients[columns.ravel()] - mean).reshape(*columns.shape, 1)
            slope = slope.at[columns].add(-(precision @ offset)[..., 0])
            place = self._place[columns]
            entries = entries.at[self._entry(place[:, :, None], place[:, None])].add(precision)
        border, coupling, blocks = jnp.split(entries, edges[:-1])
        arrow = Arrow(
            border.reshape(shared, shared), jnp.zeros(0),
            coupling.reshape(shared, people, block), blocks.reshape(people, block, block),
        )  # fmt: skip
        change = draw_arrow(arrow, slope[pattern.column], jax.random.normal(key, pattern.column.shape))
        return coefficients.at[pattern.column].add(change)


def _products_by_class(
    left: sparse.csr_array, right: sparse.csr_array, classes: Int[np.ndarray, " rows"]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The nonzero entries of left.T @ right within each class of rows: row, column, class and value."""
    cells, width = left.tocoo(), max(left.shape[1], 1)
    codes, keys = pd.factorize(classes[cells.row].astype(np.int64) * width + cells.col)
    found = (sparse.csr_array((cells.data, (codes, cells.row)), (len(keys), left.shape[0])) @ right).tocoo()
    return keys[found.row] % width, found.col, keys[found.row] // width, found.data
