"""Drawing from a Gaussian whose precision is a block arrow, inside a compiled kernel."""

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from lnr_jax.numerics.arrow import Arrow, join
from lnr_jax.numerics.small import covariance_root, times


def draw_arrow(precision: Arrow, slope: Float[Array, " size"], noise: Float[Array, " size"]) -> Float[Array, " size"]:
    """Turn standard normal `noise` into a draw whose log-density is slope @ x - x @ precision @ x / 2."""
    (shared_slope, loose_slope, block_slope), (shared_noise, loose_noise, block_noise) = (
        precision.partition.split(x) for x in (slope, noise)
    )
    root = covariance_root(precision.blocks) if precision.blocks.size else precision.blocks
    half = jnp.einsum("spb,pbc->spc", precision.coupling, root).reshape(len(shared_slope), block_slope.size)
    lead = times(root.mT, block_slope).ravel()
    border = jnp.linalg.cholesky(precision.shared - half @ half.T)
    shared = solve_triangular(border, shared_slope - half @ lead, lower=True) + shared_noise
    shared = solve_triangular(border.T, shared)
    blocks = times(root, (lead - shared @ half).reshape(block_noise.shape) + block_noise)
    return join(shared, loose_slope / precision.loose + loose_noise / jnp.sqrt(precision.loose), blocks)
