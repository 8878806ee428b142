"""Integrating each person's latent variables out, for one data set or a batch of them."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import takewhile
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Inexact, Shaped

from lnr_jax.devices import on_cpu
from lnr_jax.inference.nodes import Conditional, Means, sum_nodes
from lnr_jax.inference.options import Inference
from lnr_jax.inference.runtime import Runtime, start_runtime
from lnr_jax.machine import cores
from lnr_jax.numerics.quadrature import Rule, is_product, make_rule, rotations

MAX_NODES = 8192
_LADDER = (5, 7, 9, 13, 19, 27, 39, 55, 79, 111)
_CACHED_VALUES = 4096  # a chunk with this many of the data's values keeps its temporaries in a core's cache
_GPU_VALUES = 2**22
_MAX_CHUNKS = 32  # in one call
_STEP = 0.01  # sds, for the curvature at a mode
_NEWTON_STEPS = 40


class Totals(NamedTuple):
    log_likelihood: Float[np.ndarray, " sets"]
    gradient: Float[np.ndarray, "sets parameters"]
    outer: Float[np.ndarray, "sets parameters parameters"]  # the people's gradients, squared and summed


class Scores(NamedTuple):
    mean: Float[np.ndarray, "scores people"]
    sd: Float[np.ndarray, "scores people"]
    mode: Float[np.ndarray, "scores people"]
    mode_se: Float[np.ndarray, "scores people"]


def finer_points(points: int, dimensions: int) -> Iterator[int]:
    """The rules to try after this one, as far as the kernel has room."""
    finer = (finer for finer in _LADDER if finer > points)
    return takewhile(lambda finer: len(make_rule(finer, dimensions).nodes) <= MAX_NODES, finer)


def flatten(parameters: Any, leading: int = 1) -> Inexact[np.ndarray, "*leading parameters"]:
    return np.concatenate([x.reshape(*x.shape[:leading], -1) for x in jax.tree.leaves(parameters)], -1)


class Integrator:
    """Data sets are cut into chunks of people, and the cores share the chunks.

    `parameters` is always a pytree whose leaves have a first axis of data sets.
    """

    def __init__(
        self, conditional: Conditional, people: Sequence[Any], counts: Sequence[np.ndarray], parameters: Any,
        runtime: Runtime, options: Inference,
    ) -> None:  # fmt: skip
        self.dimensions, self._runtime, self._seed = conditional.dimensions, runtime, options.seed
        self._dtype = options.dtype
        self._sizes = [len(count) for count in counts]
        each = sum(leaf[..., 0].size for leaf in jax.tree.leaves(people[0]))
        mesh, most = runtime.mesh, max(self._sizes)
        parts = mesh.parts if mesh else 1
        self._per_set = max(parts, -(-most // max(32, (_CACHED_VALUES if on_cpu() else _GPU_VALUES) // each)))
        self._width = 16 * -(-most // (16 * self._per_set))
        total, workers = self._per_set * len(people), cores() if on_cpu() and not mesh else 1
        calls = workers * -(-total // (workers * parts * _MAX_CHUNKS))
        length = parts * -(-total // (calls * parts))
        # The last call repeats chunks, so that all have one shape.
        self._calls = [np.arange(first, first + length) % total for first in range(0, total, length)]
        self._total = total

        self.counts = self._stacked(counts)
        self._counts = self._chunked(self.counts)
        stacked = jax.tree.map(lambda *sets: self._chunked(np.stack([self._padded(x, "edge") for x in sets])), *people)
        put = partial(mesh.split, axis=0) if mesh else jax.device_put
        self._people = [jax.tree.map(lambda x, call=call: put(x[call]), stacked) for call in self._calls]
        # The latent is centre + node @ root, with people first for NumPy's linear algebra.
        self.centre = np.zeros((*self.counts.shape, self.dimensions))
        self.root = np.zeros((*self.centre.shape, 1)) + np.eye(self.dimensions)
        self._placed: dict[int, tuple] = {}
        self._rule = cache(self._pad_rule)
        self._point = self._rule(1, 1)
        example = self._chunks(0, self._cast(parameters), self._chunked_placement(self.centre, self.root))
        self._kernel = (
            runtime.compile(mesh.by_part(partial(sum_nodes, conditional), whole=2), *self._point, example)
            if mesh
            else runtime.compile_once(sum_nodes, conditional, *self._point, example)
        )

    def place(self, centre: np.ndarray, root: np.ndarray) -> None:
        """Put the rule where `adapt` once left it."""
        self.centre, self.root = centre, root
        self._placed.clear()

    def _padded(self, array: np.ndarray, mode: Any) -> np.ndarray:
        return np.pad(array, [*[(0, 0)] * (array.ndim - 1), (0, self._per_set * self._width - array.shape[-1])], mode)

    def _stacked(self, counts: Sequence[np.ndarray]) -> Float[np.ndarray, "sets people"]:
        return np.stack([self._padded(count.astype(float), "constant") for count in counts])

    def _chunked(self, array: Shaped[np.ndarray, "sets ... people"]) -> Shaped[np.ndarray, "chunks ... width"]:
        split = np.moveaxis(array.reshape(*array.shape[:-1], self._per_set, self._width), -2, 1)
        return split.reshape(-1, *split.shape[2:]).astype(self._dtype if array.dtype.kind == "f" else array.dtype)

    def _cast(self, parameters: Any) -> Any:
        return jax.tree.map(lambda x: np.asarray(x, self._dtype), parameters)

    def _chunked_placement(self, centre: np.ndarray, root: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        centre, root = (self._chunked(np.moveaxis(x, 1, -1)) for x in (centre, root))
        return [(centre[call], root[call]) for call in self._calls]

    def _chunks(self, i: int, parameters: Any, placement: list) -> tuple:
        return jax.tree.map(lambda x: x[self._calls[i] // self._per_set], parameters), self._people[i], *placement[i]

    def _pad_rule(self, points: int, dimensions: int) -> tuple[Rule, np.ndarray]:
        """Return a quadrature rule padded to a fixed length, and the span of its real nodes.

        The weights are those of a plain integral, without the normal density.
        """
        rule, nodes = make_rule(points, dimensions), np.zeros((MAX_NODES, self.dimensions), self._dtype)
        nodes[: len(rule.nodes), :dimensions] = rule.nodes
        log_weights = np.resize((rule.log_weights + (rule.nodes**2).sum(1) / 2).astype(self._dtype), MAX_NODES)
        return jax.device_put(Rule(nodes, log_weights)), np.array([0, len(rule.nodes)], np.int32)

    def _map(self, parameters: Any, placement: list, job: Callable[[int, Callable], Any]) -> list[Any]:
        """Each job gets its number, and the kernel on its chunks as a function of the rule and the span."""
        parameters = self._cast(parameters)

        def call(i: int) -> Any:
            chunks = self._chunks(i, parameters, placement)
            return job(i, lambda *rule: jax.tree.map(np.asarray, self._kernel(*rule, chunks)))

        return self._runtime.map(call, range(len(self._calls)))

    def _means(self, parameters: Any, rule: tuple, placement: list) -> Means:
        """Return each person's means under a rule, with people on the second axis."""
        calls = zip(*self._map(parameters, placement, lambda _, kernel: kernel(*rule)[0]), strict=True)
        joined = (np.moveaxis(np.concatenate(x, dtype=float)[: self._total], -1, 1) for x in calls)
        return Means(*(x.reshape(*self.counts.shape, *x.shape[2:]) for x in joined))

    def _at(self, parameters: Any, latent: Float[np.ndarray, "sets people dimensions"]) -> Means:
        """The log-density of the latents and the data together, its slope, and the scores."""
        found = self._means(parameters, self._point, self._chunked_placement(latent, self.root))
        return found._replace(slope=found.slope - latent)

    def adapt(self, parameters: Any, *, exact: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Centre and scale the rule at each person's mode, by Newton's method. A rule need not be placed exactly.

        Returns the scores there, and their standard errors.
        """
        here = self._at(parameters, self.centre)
        for _ in range(_NEWTON_STEPS):
            axes = _STEP * np.moveaxis(self.root, 2, 0)
            ahead = [self._at(parameters, self.centre + axis) for axis in axes]
            behind = [self._at(parameters, self.centre - axis) if exact else here for axis in axes]
            pairs, length = list(zip(ahead, behind, strict=True)), _STEP * (1 + exact)
            correction = _inverse_root(np.stack([b.slope - a.slope for a, b in pairs], 2) @ self.root.mT / length)
            score_slopes = correction @ np.stack([a.scores - b.scores for a, b in pairs], 2) / length
            self.root = correction @ self.root
            whitened = np.nan_to_num(np.einsum("spij,spj->spi", self.root, here.slope))
            step = np.einsum("spi,spij->spj", whitened, self.root)
            step /= np.maximum(np.abs(step).max(2, keepdims=True) / 1.5, 1)
            for _ in range(8):
                moved = self._at(parameters, self.centre + step)
                if not (worse := moved.log_likelihood < here.log_likelihood - 1e-3).any():
                    break
                step[worse] /= 4
            self.centre, here = self.centre + step, moved
            if np.abs(whitened).max() < (1e-3 if exact else 0.1):
                break
        self._placed.clear()
        return here.scores, np.sqrt((score_slopes**2).sum(2))

    def _placement(self, dimensions: int) -> tuple[list, Float[np.ndarray, " sets"]]:
        """Return where to place a rule over the first `dimensions`. The likelihood must not depend on the others."""
        if dimensions not in self._placed:
            centre, root = self.centre.copy(), self.root.copy()
            # Triangular, so that the last latent follows the last coordinate of the nodes alone.
            backwards = np.flip((root.mT @ root)[..., :dimensions, :dimensions], (2, 3))
            part = np.flip(np.linalg.cholesky(backwards).mT, (2, 3))
            log_volume = (np.log(np.diagonal(part, 0, 2, 3)).sum(2) * self.counts).sum(1)
            if not is_product(dimensions):  # a rotation for each person, so that their errors cancel
                turns = rotations(np.random.default_rng(self._seed), part.shape[1], dimensions - 1)
                part[..., :-1, :] = turns @ part[..., :-1, :]
            centre[..., dimensions:], root[:] = 0, 0
            root[..., :dimensions, :dimensions] = part
            self._placed[dimensions] = self._chunked_placement(centre, root), log_volume
        return self._placed[dimensions]

    def _sums(self, i: int, gradient: Any, weights: Float[np.ndarray, "chunks width"], outer: bool) -> list[tuple]:
        """Return each data set's weighted sums of the people's gradients and of their outer products."""
        sets = self._calls[i][: self._total - self._calls[i][0]] // self._per_set
        leaves = [x.reshape(len(x), -1, self._width).swapaxes(0, 1) for x in jax.tree.leaves(gradient)]
        each, sums = np.concatenate(leaves), []
        for own in range(sets[0], sets[-1] + 1):
            chunks = slice(*np.searchsorted(sets, [own, own + 1]))
            part, weight = each[:, chunks].reshape(len(each), -1), weights[chunks].ravel()
            rooted = part * np.sqrt(weight) if outer else part[:0]
            sums.append((own, chunks, part @ weight, rooted @ rooted.T))
        return sums

    def totals(
        self, parameters: Any, points: int, dimensions: int, *, outer: bool = False, counts: Sequence[np.ndarray] = ()
    ) -> Totals:
        """Sum over people, with their own counts unless others are given. The gradient is in the flat parameters."""
        weights = self._chunked(self._stacked(counts)) if counts else self._counts
        (placement, log_volume), rule = self._placement(dimensions), self._rule(points, dimensions)

        def job(i: int, kernel: Callable) -> list[tuple]:
            (means, gradient), counts = kernel(*rule), weights[self._calls[i]]
            values = np.vecdot(means.log_likelihood, counts, dtype=float)
            return [(own, values[chunks].sum(), *sums) for own, chunks, *sums in self._sums(i, gradient, counts, outer)]

        value, gradient, squared = self._by_set(self._map(parameters, placement, job))
        return Totals(value + log_volume, gradient, squared)

    def missing_information(self, parameters: Any, points: int, dimensions: int) -> Float[np.ndarray, "sets n n"]:
        """The posterior covariance of the conditional gradient, summed over people."""
        rule, span = self._rule(points, dimensions)

        def job(i: int, kernel: Callable) -> list[tuple]:
            (whole, mean), counts = kernel(rule, span), self._counts[self._calls[i]]
            sums: dict[int, np.ndarray] = {}
            for node in range(*span):
                term, gradient = kernel(rule, np.array([node, node + 1], np.int32))
                weights = counts * np.exp(term.log_likelihood - whole.log_likelihood)
                for own, *_, squared in self._sums(i, jax.tree.map(np.subtract, gradient, mean), weights, True):
                    sums[own] = sums.get(own, 0) + squared.astype(float)
            return list(sums.items())

        return self._by_set(self._map(parameters, self._placement(dimensions)[0], job))[0]

    def _by_set(self, jobs: list[list[tuple]]) -> list[np.ndarray]:
        totals = [np.zeros((len(self._sizes), *np.shape(x))) for x in jobs[0][0][1:]]
        for own, *parts in (entry for job in jobs for entry in job):
            for total, part in zip(totals, parts, strict=True):
                total[own] += part
        return totals

    def scores(self, parameters: Any) -> list[Scores]:
        """Return the people's scores, with as many points as it takes for every person's means to settle."""
        mode, mode_se = self.adapt(parameters, exact=True)
        placement, mean = self._placement(self.dimensions)[0], np.full(mode.shape, np.inf)
        for points in finer_points(5, self.dimensions):
            found = self._means(parameters, self._rule(points, self.dimensions), placement)
            change, mean = np.abs(found.scores - mean), found.scores
            sd = np.sqrt(np.maximum(found.squares - mean**2, 0))
            if (change <= (0.01 if is_product(self.dimensions) else 0.1) * sd + 1e-3).all():
                break
        return [Scores(*(x[i, :size].T for x in (mean, sd, mode, mode_se))) for i, size in enumerate(self._sizes)]


def score_people(conditional: Conditional, people: Any, parameters: Any, options: Inference) -> Scores:
    """Return the scores of one data set's people, at given parameters."""
    parameters, counts = jax.tree.map(lambda x: x[None], parameters), np.ones(jax.tree.leaves(people)[0].shape[-1])
    with start_runtime() as runtime:
        return Integrator(conditional, [people], [counts], parameters, runtime, options).scores(parameters)[0]


def _inverse_root(curvature: Float[np.ndarray, "*batch n n"]) -> Float[np.ndarray, "*batch n n"]:
    """R, with R' R the inverse. Where the curvature is too low, R doubles the width at most."""
    values, vectors = np.linalg.eigh(np.nan_to_num(curvature + curvature.mT) / 2)
    return vectors.mT / np.sqrt(np.maximum(np.abs(values), 0.25))[..., None]
