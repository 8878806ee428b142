"""Many small matrices at once, without LAPACK; and sums that XLA is slow at.

On a CPU, jaxlib spreads a large batch of factorisations over its thread pool and waits for them inside that
pool, which deadlocks when every core is running a chain.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Matrices = Float[Array, "batch n n"]
Vectors = Float[Array, "batch n"]


@jax.custom_jvp
def covariance_root(precision: Matrices) -> Matrices:
    """The lower Cholesky factor of the inverse, by elimination from the last row up."""
    size = precision.shape[1]
    identity = jnp.broadcast_to(jnp.eye(size, dtype=precision.dtype), precision.shape)

    def pivot_row(tableau: Array, k: Array | int) -> Array:
        return tableau[k] * jax.lax.rsqrt(tableau[k, k])

    # Carrying the row keeps XLA from computing it again for every element.
    def eliminate(state: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        tableau, row = state
        tableau = tableau - row[:size, None] * row
        return (tableau, pivot_row(tableau, jnp.maximum(k - 1, 0))), row[size:]

    tableau = jnp.concatenate([precision, identity], 2).transpose(1, 2, 0)  # the batch last, to vectorise over it
    first = tableau, pivot_row(tableau, size - 1)
    return jax.lax.scan(eliminate, first, jnp.arange(size), reverse=True)[1].transpose(2, 1, 0)


@covariance_root.defjvp
def _covariance_root_jvp(primals: tuple[Matrices], tangents: tuple[Matrices]) -> tuple[Matrices, Matrices]:
    root, size = covariance_root(*primals), primals[0].shape[1]
    lower_half = jnp.tri(size, dtype=root.dtype) - jnp.eye(size, dtype=root.dtype) / 2
    return root, -root @ (lower_half * (root.mT @ tangents[0] @ root))


def times(matrix: Matrices, vector: Vectors) -> Vectors:
    return (matrix @ vector[..., None])[..., 0]


def solve_lower(matrix: Matrices, vector: Vectors) -> Vectors:
    def substitute(rest: Array, k: Array) -> tuple[Array, Array]:
        solved = rest[:, k] / matrix[:, k, k]
        return rest - matrix[:, :, k] * solved[:, None], solved

    return jax.lax.scan(substitute, vector, jnp.arange(vector.shape[1]))[1].T


def add_rows(values: Float[Array, "rows *rest"]) -> Float[Array, "*rest"]:
    """A sum over the first axis. As a product, since XLA's CPU backend is several times slower at the plain one."""
    return jnp.tensordot(jnp.ones(len(values), values.dtype), values, 1)


def as_rows(values: Float[Array, "*rest"], rows: int) -> Float[Array, "rows *rest"]:
    """A broadcast, whose gradient is an `add_rows`."""
    return jnp.tensordot(jnp.ones((rows, 1), values.dtype), values[None], 1)
