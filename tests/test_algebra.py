import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lnr_jax.numerics.arrow import Arrow, Partition
from lnr_jax.numerics.small import covariance_root

PARTITIONS = [Partition(3, 2, 4, 2), Partition(3, 0, 0, 0), Partition(0, 0, 3, 2)]


def random_arrow(partition, rng):
    shared, loose, people, block = partition
    shapes = (shared, shared), (loose,), (shared, people, block), (people, block, block)
    return Arrow(*(rng.normal(size=shape) for shape in shapes))


def dense(arrow):
    return np.array([arrow.times(unit) for unit in np.eye(arrow.partition.size)]).T


@pytest.mark.parametrize("partition", PARTITIONS)
def test_operations_match_dense_algebra(partition):
    rng = np.random.default_rng(0)
    first, second, vector = random_arrow(partition, rng), random_arrow(partition, rng), rng.normal(size=partition.size)
    np.testing.assert_allclose(first.transpose_times(vector), dense(first).T @ vector)
    np.testing.assert_allclose(first.solve(vector), np.linalg.solve(dense(first), vector))
    np.testing.assert_allclose(dense(first.compose(second)), dense(first) @ dense(second), atol=1e-12)


@pytest.mark.parametrize("partition", PARTITIONS)
def test_inverse_root_whitens_a_precision(partition):
    half = random_arrow(partition, np.random.default_rng(1))
    half = Arrow(
        half.shared @ half.shared.T + 50 * np.eye(partition.shared), half.loose**2 + 1,
        half.coupling, half.blocks @ half.blocks.mT + np.eye(partition.block),
    )  # fmt: skip
    precision = np.tril(dense(half)) + np.tril(dense(half), -1).T
    root = dense(half.inverse_root(floor=1e-9))
    np.testing.assert_allclose(root.T @ precision @ root, np.eye(partition.size), atol=1e-10)


def test_covariance_root_and_its_derivative_match_lapack(x64):
    half = np.random.default_rng(0).normal(size=(6, 4, 4))

    def through(root):
        return jax.jvp(lambda half: root(half @ half.mT + np.eye(4)), (half,), (half[::-1],))

    np.testing.assert_allclose(
        through(covariance_root), through(lambda x: jnp.linalg.cholesky(jnp.linalg.inv(x))), atol=1e-12
    )
