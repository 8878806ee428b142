"""Finding coordinates in which the posterior is nearly a standard normal.

Curvature comes from differences of the compiled gradient, about one posterior sd apart. That compiles
nothing more, and sees the shape that a chain will meet instead of the kinks at one point.
"""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float
from scipy.optimize import minimize

from lnr_jax.errors import InputError
from lnr_jax.inference.effects import Conditional, StandIn, unskew
from lnr_jax.inference.model import Inputs
from lnr_jax.inference.options import Inference
from lnr_jax.inference.target import StandIns, Target
from lnr_jax.numerics.arrow import Arrow, join

Position = Float[np.ndarray, " size"]

_FIRST_STEP = 0.05
_MODE_ROUNDS = 20
_NOISY_ROUNDS = 4  # redrawn latents, or offsets, keep moving the mode, so the gain never vanishes
_STALLED = 0.9
_LOOSE_PROBES = 4
_PASSES = 10
_POINTS = 8
# A curvature is raised to its floor, so one pass widens a direction by at most 1 / sqrt(floor).
_MODE_FLOOR, _FLOOR = 0.02, 0.25
_IMPOSSIBLE = -100.0  # inside the posterior's bulk, only a difference over too long a step gives this curvature


class Geometry(NamedTuple):
    stand_ins: StandIns
    root: Arrow  # position = centre + root @ whitened

    def on_device(self) -> "Geometry":
        """The root in single precision: it is read twice a step, and any fixed linear map is valid."""
        return jax.device_put(Geometry(self.stand_ins, self.root.single()))

    def position(self, centre: Array, whitened: Array) -> Array:
        return centre + self.root.times(whitened.astype(self.root.blocks.dtype))

    def whitened_gradient(self, target: Target, centre: Array, whitened: Array, data: Inputs) -> tuple[Array, Array]:
        value, gradient = target.value_and_gradient(self.position(centre, whitened), self.stand_ins, data)
        return value, self.root.transpose_times(gradient.astype(self.root.blocks.dtype)).astype(value.dtype)


def _expand(target: Target, position: Position, stand_ins: StandIns) -> StandIns:
    """Return the likelihood of each group effect to second order around a position.

    Levels are independent given the rest, so one pair of gradients gives a column for all of them.
    """
    here, found = target.probe(position, stand_ins), {}
    for name, (value, _, root) in here.conditionals.items():
        steps = 0.5 * np.linalg.norm(root, axis=2) + 1e-12
        columns = []
        for column, direction in enumerate(np.eye(steps.shape[1])):
            down, up = (target.probe(position, stand_ins, {name: s * steps * direction}).slopes[name] for s in (-1, 1))
            columns.append(np.nan_to_num((down - up) / (2 * steps[:, column, None]), posinf=0, neginf=0))
        found[name] = StandIn(value, here.slopes[name], np.stack(columns, 2))
    return found


def _fit_stand_ins(target: Target, points: list[Position], stand_ins: StandIns) -> StandIns:
    fitted = jax.tree.map(lambda *each: np.mean(each, 0), *(_expand(target, point, stand_ins) for point in points))
    for name, (value, slope, curvature) in fitted.items():
        sizes, axes = np.linalg.eigh((curvature + curvature.mT) / 2)
        fitted[name] = StandIn(value, slope, (axes * np.maximum(sizes, 0)[:, None]) @ axes.mT)
    return jax.device_put(fitted)


def _reach(target: Target, position: Position, effects: dict[str, np.ndarray], stand_ins: StandIns) -> Position:
    """The position with the given effects. One pass settles one more tier of a hierarchy."""
    free = target.layout.unpack(position)
    for _ in effects:
        conditionals: dict[str, Conditional] = target.probe(position, stand_ins).conditionals
        for name, (_, mean, root) in conditionals.items():
            changes = effects[name].reshape(mean.shape) - mean
            steps = unskew(changes) if name == target.model.skewed else changes
            free[name] = np.linalg.solve(root, steps[..., None])
        position = target.layout.pack(free)
    return position


def locate(target: Target, values: dict[str, np.ndarray], stand_ins: StandIns) -> Position:
    """The position at which the sites have these values."""
    free = target.unconstrain(values)
    return _reach(target, target.layout.pack(free), {name: free[name] for name in stand_ins}, stand_ins)


def translate(target: Target, position: Position, old: StandIns, new: StandIns) -> Position:
    """The same parameter values under new stand-ins."""
    effects = {name: conditional.value for name, conditional in target.probe(position, old).conditionals.items()}
    return _reach(target, position, effects, new)


def _curvature(target: Target, geometry: Geometry, points: list[Position]) -> Arrow:
    """Return the log-density's curvature in whitened coordinates, averaged over the points."""
    stand_ins, root = geometry
    partition = target.partition
    shared, loose, people, block = partition

    def response(direction: Position) -> Position:
        step = root.times(direction)
        change = np.mean(
            [target.gradient(x - step, stand_ins) - target.gradient(x + step, stand_ins) for x in points], 0
        )
        # A step that leaves the support was too long, which is what a high curvature says.
        return root.transpose_times(change / 2) if np.isfinite(change).all() else 16 * direction

    # People are independent, so one step along the same row of every block gives that column of them all.
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_LOOSE_PROBES * bool(loose), loose))
    nothing = partition.split(np.zeros(partition.size))
    directions = [
        *(join(row, *nothing[1:]) for row in np.eye(shared)),
        *(join(*nothing[:2], np.tile(row, people)) for row in np.eye(block)),
        *(join(nothing[0], row, nothing[2]) for row in signs),
    ]
    border, diagonal, blocks = partition.split(np.array(target.runtime.map(response, directions)))
    loose_curvature = (diagonal[shared + block :] * signs).sum(0) / _LOOSE_PROBES
    return Arrow(border[:shared], loose_curvature, blocks[:shared], blocks[shared : shared + block].swapaxes(0, 1))


def _offsets(target: Target, geometry: Geometry, position: Position, pairs: int = 1) -> list[Position]:
    """Return the offsets from a position over which to average the density.

    Effects with few observations each overfit at their mode, and drag the residual variance far below its posterior.
    Mirrored draws of them keep their uncertainty, as in a variational fit.
    """
    if target.model.overfits and pairs:
        local = np.arange(len(position)) >= target.partition.shared
        steps = [geometry.root.times(x * local) for x in np.random.default_rng(0).normal(size=(pairs, len(position)))]
        for offsets in ([sign * share * step for step in steps for sign in (-1, 1)] for share in (1, 0.5, 0.25)):
            if all(np.isfinite(target.probe(position + x, geometry.stand_ins).log_density) for x in offsets):
                return offsets
    return [np.zeros_like(position)]


def _restand(
    target: Target, geometry: Geometry, position: Position, points: list[Position]
) -> tuple[list[Position], Geometry]:
    """The same root with stand-ins fitted at `points`, and the position and the points under them."""
    target.settle_latents(position, geometry.stand_ins)
    stand_ins = _fit_stand_ins(target, points, geometry.stand_ins)
    position = translate(target, position, geometry.stand_ins, stand_ins)
    points = [translate(target, x, geometry.stand_ins, stand_ins) for x in points] if points[1:] else [position]
    return [position, *points], Geometry(stand_ins, geometry.root)


def refresh(target: Target, geometry: Geometry, draws: Float[np.ndarray, "draws size"]) -> tuple[Position, Geometry]:
    """A geometry fitted at the mean of draws from the posterior's bulk, and that mean in it.

    Many non-Gaussian people can leave a shared direction far too narrow, and a variance's long tail can make one so
    wide that its differences mean nothing. Either gets further passes. Where effects have few observations, no one
    point has a typical curvature, so that is averaged over several draws.
    """
    position, overshot = draws.mean(0), False
    points = list(draws[:: -(-len(draws) // _POINTS)]) if target.model.overfits else [position]
    (position, *points), (stand_ins, root) = _restand(target, geometry, position, points)
    halved = np.where(np.arange(len(position)) < target.partition.shared, 0.5, 1.0)
    for _ in range(_PASSES):
        correction, values = _curvature(target, Geometry(stand_ins, root), points).inverse_root(_FLOOR)
        if (values < _IMPOSSIBLE).any():
            root, overshot = root.compose(Arrow.diagonal(target.partition, halved)), True
            continue
        root = root.compose(correction)
        if overshot or (np.abs(values) > _FLOOR / 4).all():
            break
    return position, Geometry(stand_ins, root)


def rescale(
    geometry: Geometry, whitened: Float[np.ndarray, "chain draw size"], gradients: Float[np.ndarray, "chain draw size"]
) -> Geometry:
    """Widen the coordinates that curvature misjudges, such as a variance with a long tail.

    For a Gaussian coordinate, position and gradient are perfectly correlated and the ratio of their spreads
    gives its scale without sampling error. The weaker the correlation, the nearer this gets to the plain sd.
    """
    partition = geometry.root.partition
    position, gradient = ((x - x.mean((0, 1))).reshape(-1, partition.size) for x in (whitened, gradients))
    # One misjudged direction would otherwise widen every shared coordinate that has a part in it.
    shared = partition.shared
    axes = np.linalg.svd(position[:, :shared], False)[2] if 0 < 4 * shared <= len(position) else np.eye(shared)
    for x in (position, gradient):
        x[:, :shared] = x[:, :shared] @ axes.T
    spread, steepness = position.std(0), gradient.std(0)
    if not (spread * steepness > 0).all():
        return geometry
    correlation = np.clip(-(position * gradient).mean(0) / (spread * steepness), 0.25, 1)
    scale = Arrow.diagonal(partition, np.clip(np.sqrt(spread / steepness / correlation), 0.25, 4))
    return geometry._replace(root=geometry.root.compose(scale._replace(shared=scale.shared @ axes)))


def _climb(target: Target, geometry: Geometry, position: Position) -> tuple[Position, float]:
    """Some L-BFGS steps in whitened coordinates, and the log-density gained."""
    offsets = _offsets(target, geometry, position)
    moves = np.arange(len(position)) >= sum(target.partition[:2]) * target.model.holds_start
    sites = target.layout.sites.items()
    free = target.layout.pack({name: np.full(site.shape, name not in target.model.held) for name, site in sites})

    def average(position: Position) -> tuple[float, Position]:
        values, gradients = zip(*(target.probe(position + x, geometry.stand_ins)[:2] for x in offsets), strict=True)
        return float(np.mean(values)), np.mean(gradients, 0)

    before, _ = average(position)

    def loss(whitened: Position) -> tuple[float, Position]:
        value, gradient = average(position + free * geometry.root.times(whitened))
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            return 1 + abs(before), np.zeros_like(whitened)  # finite, so that the line search backs off
        return before - value, -geometry.root.transpose_times(free * gradient) * moves

    limits = {"maxiter": 60, "maxfun": 100, "gtol": 0.02}
    found = minimize(loss, np.zeros_like(position), jac=True, method="L-BFGS-B", options=limits)
    return position + free * geometry.root.times(found.x), -found.fun


def find_mode(target: Target) -> tuple[Position, Geometry]:
    """The mode nearest the model's start. With the effects' Jacobian it does not sink to variances of zero."""
    layout, stand_ins = target.layout, target.non_centred
    position = locate(target, target.model.start, stand_ins)
    target.settle_latents(position, stand_ins)
    first = target.probe(position, stand_ins)
    if not (np.isfinite(first.log_density) and np.isfinite(first.gradient).all()):
        raise InputError("the data are impossible at the starting values. Check that the priors leave room for them.")
    steps = {
        name: np.full(site.shape, 0.5 if site.effect_columns else _FIRST_STEP * target.model.spread.get(name, 1.0))
        for name, site in layout.sites.items()
    }
    geometry = Geometry(stand_ins, Arrow.diagonal(target.partition, layout.pack(steps)))
    gain = np.inf
    for done in range(_MODE_ROUNDS if target.model.latents is None else _NOISY_ROUNDS):
        points = [position + offset for offset in _offsets(target, geometry, position, _POINTS // 4 if done else 0)]
        (position, *points), geometry = _restand(target, geometry, position, points)
        correction, _ = _curvature(target, geometry, points).inverse_root(_MODE_FLOOR)
        geometry = geometry._replace(root=geometry.root.compose(correction))
        before, (position, gain) = gain, _climb(target, geometry, position)
        if (done and gain < 1) or (target.model.overfits and done >= _NOISY_ROUNDS and gain > _STALLED * before):
            break
    return position, geometry


def disperse(target: Target, geometry: Geometry, mode: Position, options: Inference) -> list[Position]:
    """A start for each chain, with shared parameters twice as spread out as the posterior, so that R-hat can tell."""
    scales = np.where(np.arange(len(mode)) < target.partition.shared, 2.0, 1.0)
    peak, starts = target.probe(mode, geometry.stand_ins).log_density, []
    for chain in range(options.chains):
        noise = scales * np.random.default_rng([options.seed, chain]).normal(size=len(mode))
        step, expected_drop = geometry.root.times(noise), noise @ noise / 2
        while not target.probe(mode + step, geometry.stand_ins).log_density > peak - 3 * expected_drop - 10:
            step = step * 0.7
        starts.append(mode + step)
    return starts
