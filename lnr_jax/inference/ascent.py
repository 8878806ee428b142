"""Climbing the marginal likelihoods of a batch of data sets, in lock step."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr
from jaxtyping import Array, Bool, Float, Int

from lnr_jax.inference.checkpoints import Checkpoints
from lnr_jax.inference.integration import Integrator, Totals, flatten
from lnr_jax.inference.nodes import Conditional
from lnr_jax.inference.options import Inference
from lnr_jax.inference.runtime import Runtime

Positions = Float[np.ndarray, "sets size"]
Matrices = Float[np.ndarray, "sets size size"]

TOLERANCE = 0.01  # of any coordinate's distance from the maximum, in standard errors
COMPLEX_STEP = 1e-30  # the imaginary part of f(x + ih) / h is the derivative, with no cancellation
_ROUNDS = 30
_STEPS = 20  # in a round, between which the rule is adapted again
_STALE = 0.3  # a gain a person after which the nodes no longer suit
_BACKTRACKS = 8
_MAX_DIFFERENCE = 0.003
_MAX_MOVE = 1.0  # of any coordinate in one step


@dataclass(frozen=True)
class Marginal:
    """What a model gives the `mml` engine."""

    conditional: Conditional
    people: Any
    """A pytree of arrays with people on the last axis."""
    counts: Float[np.ndarray, " people"]
    """How many people each stands for."""
    start: Float[np.ndarray, " size"]
    """Coordinates, each of about unit scale."""
    groups: Int[np.ndarray, " size"]
    """Given the latents, coordinates of different groups meet in no term. Those marked -1 may meet any."""
    parameters: Callable[[Float[np.ndarray, "*batch size"]], Any]
    """Coordinates to the conditional's parameters, in NumPy operations that take complex numbers."""
    report: Callable[[Any], xr.Dataset]
    """Parameters with the axes (chain, draw) to the variables that users see, on the same condition."""
    variance: str | None = None
    """If the last coordinate is the variance that scales the last latent, and so may be zero: its name."""
    squares: Float[np.ndarray, " people"] | None = None
    """If `counts` are sums of sampling weights with a mean of 1: the sums of their squares."""

    def form(self) -> Hashable:
        """Return what is equal for data sets that can climb as one batch."""
        shapes = (x.shape[:-1] for x in jax.tree.leaves(self.people))
        return self.conditional, self.groups.tobytes(), self.squares is None, *shapes


class Setting(NamedTuple):
    points: int
    dimensions: int  # the latents that matter
    free: Bool[np.ndarray, "sets size"]


def _lbfgs_direction(size: int, state: Any, gradient: Array, position: Array) -> tuple[Array, Any]:
    import optax

    return jax.vmap(optax.scale_by_lbfgs(size, scale_init_precond=False).update)(gradient, state, position)


def times(matrices: Float[np.ndarray, "sets rows size"], vectors: Positions) -> Float[np.ndarray, "sets rows"]:
    return (matrices @ vectors[..., None])[..., 0]


def largest_shift(root: Matrices, gradient: Positions) -> Float[np.ndarray, " sets"]:
    """Return how far a Newton step moves any coordinate, in standard errors. The covariance is root' root."""
    return (np.abs(times(root.mT, times(root, gradient))) / (np.linalg.norm(root, axis=1) + 1e-300)).max(1)


class Ascent:
    """The data sets share a conditional and a number of coordinates."""

    def __init__(
        self, models: Sequence[Marginal], options: Inference, runtime: Runtime, checkpoints: Checkpoints
    ) -> None:
        self._checkpoints = checkpoints
        self.models, self.start = models, np.stack([model.start for model in models])
        self.people = np.array([model.counts.sum() for model in models])
        self.integrator = Integrator(
            models[0].conditional, [model.people for model in models], [model.counts for model in models],
            self.parameters(self.start), runtime, options,
        )  # fmt: skip
        import optax  # while the kernel compiles

        shapes = jax.eval_shape(jax.vmap(optax.scale_by_lbfgs(_STEPS).init), self.start)
        self._no_memory = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        self._direction = runtime.compile_once(_lbfgs_direction, _STEPS, self._no_memory, self.start, self.start)
        self._noise = 1e-5 * np.sqrt(self.people) + 2e-9 * self.people  # of a log-likelihood, from rounding

    def parameters(self, positions: Positions) -> Any:
        each = [model.parameters(x) for model, x in zip(self.models, positions, strict=True)]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *each)

    def _jacobian(self, positions: Positions, setting: Setting) -> Float[np.ndarray, "sets size parameters"]:
        nudges = 1j * COMPLEX_STEP * np.eye(positions.shape[1])
        each = [flatten(model.parameters(x + nudges)).imag for model, x in zip(self.models, positions, strict=True)]
        return np.stack(each) * (setting.free[..., None] / COMPLEX_STEP)

    def evaluate(self, positions: Positions, setting: Setting, *, outer: bool = False) -> Totals:
        value, gradient, squared = self.integrator.totals(self.parameters(positions), *setting[:2], outer=outer)
        jacobian = self._jacobian(positions, setting)
        return Totals(value, times(jacobian, gradient), jacobian @ squared @ jacobian.mT if outer else squared)

    def gradient_variance(self, positions: Positions, setting: Setting) -> Matrices:
        """Return the variance of the weighted gradient over samples of people, under sampling weights."""
        squares = [model.squares for model in self.models if model.squares is not None]
        outer = self.integrator.totals(self.parameters(positions), *setting[:2], outer=True, counts=squares).outer
        jacobian = self._jacobian(positions, setting)
        return jacobian @ outer @ jacobian.mT * (self.people / (self.people - 1))[:, None, None]

    def survey(self, positions: Positions, setting: Setting) -> tuple[Totals, Matrices]:
        """Adapt the rule. Returns the totals, and rows that are about a standard error long and uncorrelated."""
        self.integrator.adapt(self.parameters(positions))
        here = self.evaluate(positions, setting, outer=True)
        outer, identity = np.nan_to_num(here.outer), np.eye(positions.shape[1])
        scale = 1 / np.sqrt(np.diagonal(outer, 0, 1, 2) + 1e-3)
        # Few people's gradients span too few directions.
        ridge = np.clip((len(identity) / self.people) ** 2, 1e-5, 1)[:, None, None] * identity
        values, vectors = np.linalg.eigh(scale[..., None] * outer * scale[:, None] + ridge)
        return here, vectors.mT / np.sqrt(np.abs(values))[..., None] * (scale * setting.free)[:, None]

    def climb(
        self, positions: Positions, setting: Setting, tolerance: float = TOLERANCE
    ) -> tuple[Positions, Totals, Matrices]:
        """The maximum, and `survey` there."""
        *found, centre, root = self._checkpoints.step(lambda: self._climb(positions, setting, tolerance))
        self.integrator.place(centre, root)
        return found[0], found[1], found[2]

    def _climb(self, positions: Positions, setting: Setting, tolerance: float) -> tuple:
        for rounds_left in reversed(range(_ROUNDS)):
            here, root = self.survey(positions, setting)
            distance = largest_shift(root, here.gradient)
            if not (rounds_left and (distance > tolerance).any()):
                break
            goal = np.minimum(distance / 10, distance**2 / 100)
            goal = np.maximum(goal, tolerance / 2)
            goal = np.where(distance > tolerance, goal, np.inf)
            positions = self._steps(positions, setting, here, root, goal)
        # In the layout of restored arrays, since NumPy's rounding depends on it.
        return jax.tree.map(np.ascontiguousarray, (positions, here, root, self.integrator.centre, self.integrator.root))

    def _steps(
        self, positions: Positions, setting: Setting, here: Totals, root: Matrices, goal: np.ndarray
    ) -> Positions:
        """L-BFGS in whitened coordinates, with the nodes held still."""
        memory, whitened = self._no_memory, np.zeros_like(positions)
        value, gradient = here[:2]
        for _ in range(_STEPS):
            stale, slope = value - here.log_likelihood > _STALE * self.people, times(root, gradient)
            if not (active := (largest_shift(root, gradient) > goal) & ~stale).any():
                break
            descent, memory = self._direction(memory, -slope, whitened)
            proposed = -np.asarray(descent)
            uphill = np.vecdot(proposed, slope) > 0
            direction = np.where(uphill[:, None], proposed, slope)
            move = times(root.mT, direction)
            length = active / np.maximum(np.abs(move).max(1) / _MAX_MOVE, 1)
            if self.models[0].variance:
                variance, change = positions[:, -1], move[:, -1]
                short_of_zero = -0.9 * variance / change
                longest = np.where(change < 0, short_of_zero, np.inf)
                length = np.fmin(length, longest)
            for _ in range(_BACKTRACKS):
                found = self.evaluate(positions + length[:, None] * move, setting)
                gained = (found.log_likelihood > value - self._noise) & np.isfinite(found.gradient).all(1)
                if (gained | ~active).all():
                    break
                length = np.where(gained, length, length / 3)
            goal, length = np.where(gained, goal, np.inf), (length * gained)[:, None]
            positions, whitened = positions + length * move, whitened + length * direction
            value = np.where(gained, found.log_likelihood, value)
            gradient = np.where(gained[:, None], found.gradient, gradient)
        return positions

    def information(self, positions: Positions, setting: Setting, scales: Positions) -> Matrices:
        """The observed information, by Louis's identity: that of the complete data, less what is missing.

        The former has no entries between groups, so one difference of gradients gives a column for every group.
        `scales` are rough standard errors.
        """
        jacobian, groups = self._jacobian(positions, setting), self.models[0].groups
        missing = self.integrator.missing_information(self.parameters(positions), *setting[:2])
        missing = jacobian @ missing @ jacobian.mT
        shared, same = groups < 0, groups[:, None] == groups
        turn = np.tril(same, -1).sum(1)
        turn[shared] += turn.max() + 1
        above = np.minimum(scales / 10, _MAX_DIFFERENCE) * setting.free
        below = above.copy()
        if self.models[0].variance:
            below[:, -1] = np.minimum(below[:, -1], positions[:, -1] / 2)
        complete = np.zeros_like(missing)
        for moved in (turn == number for number in np.unique(turn)):
            low, high = (self.evaluate(positions + moved * step, setting).gradient for step in (-below, above))
            change = low - high + times(missing, moved * (above + below))
            columns = change[..., None] / np.where(setting.free, above + below, np.inf)[:, None, moved]
            complete[..., moved] = columns * (same | shared)[:, moved]
        complete[:, shared[:, None] & ~shared] = complete.mT[:, shared[:, None] & ~shared]
        return (complete + complete.mT) / 2 - missing
