"""Rules for expectations under a standard normal in a few dimensions."""

from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

MAX_PRODUCT_DIMENSIONS = 3
_NEGLIGIBLE = 1e-14


class Rule(NamedTuple):
    nodes: Float[np.ndarray, "nodes dimensions"]
    log_weights: Float[np.ndarray, " nodes"]


def rotations(rng: np.random.Generator, count: int, dimensions: int) -> Float[np.ndarray, "count n n"]:
    """Orthogonal matrices, uniform up to the signs of their columns."""
    return np.linalg.qr(rng.normal(size=(count, dimensions, dimensions)))[0]


def _gauss_hermite(points: int, dimensions: int) -> Rule:
    nodes, weights = np.polynomial.hermite_e.hermegauss(points)
    grid = np.indices([points] * dimensions).reshape(dimensions, -1).T
    return Rule(nodes[grid], np.log(weights / weights.sum())[grid].sum(1))


def _spherical_radial(points: int, dimensions: int) -> Rule:
    """Gauss-Hermite in the last dimension. In the others, Gauss-Laguerre radii along the axes of random frames.

    When those others are rotated at random, the choice of directions has no bias.
    """
    from scipy.special import roots_genlaguerre

    rng, nodes, log_weights, sphere = np.random.default_rng(points), [], [], dimensions - 1
    line = _gauss_hermite(points, 1)
    half_squares, radial = roots_genlaguerre((points + 1) // 2, sphere / 2 - 1)
    for half_square, share in zip(half_squares, radial / radial.sum(), strict=True):
        for last, weight in zip(line.nodes[:, 0], share * np.exp(line.log_weights), strict=True):
            if last >= 0 and weight > _NEGLIGIBLE:
                axes = rotations(rng, 1 + int(weight * points**3 / 32), sphere).mT.reshape(-1, sphere)
                ring = np.sqrt(2 * half_square) * np.concatenate([axes, -axes])
                # Mirrored nodes share their frames, so that a last dimension with no effect gets no slope from noise.
                for mirrored in sorted({last, -last}):
                    nodes.append(np.column_stack([ring, np.full(len(ring), mirrored)]))
                    log_weights.append(np.full(len(ring), np.log(weight / len(ring))))
    return Rule(np.concatenate(nodes), np.concatenate(log_weights))


def is_product(dimensions: int) -> bool:
    return dimensions <= MAX_PRODUCT_DIMENSIONS


@cache
def make_rule(points: int, dimensions: int) -> Rule:
    """Return a rule with about `points` nodes along any line through the origin."""
    return (_gauss_hermite if is_product(dimensions) else _spherical_radial)(points, dimensions)
