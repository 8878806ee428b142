import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lnr_jax.numerics.arrow import Arrow, Partition
from lnr_jax.numerics.gaussian import draw_arrow
from lnr_jax.numerics.small import covariance_root, solve_lower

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
    np.testing.assert_allclose(first.inverse().times(vector), np.linalg.solve(dense(first), vector))
    np.testing.assert_allclose(dense(first.compose(second)), dense(first) @ dense(second), atol=1e-12)


def random_precision(partition):
    half = random_arrow(partition, np.random.default_rng(1))
    half = Arrow(
        half.shared @ half.shared.T + 50 * np.eye(partition.shared), half.loose**2 + 1,
        half.coupling, half.blocks @ half.blocks.mT + np.eye(partition.block),
    )  # fmt: skip
    return half, np.tril(dense(half)) + np.tril(dense(half), -1).T


@pytest.mark.parametrize("partition", PARTITIONS)
def test_gaussian_draws_have_the_dense_mean_and_covariance(x64, partition):
    (half, precision), slope = random_precision(partition), np.arange(partition.size) - 1.0
    mean, *moved = jax.vmap(draw_arrow, (None, None, 0))(half, slope, np.eye(partition.size + 1)[:, 1:])
    root = np.array(moved) - mean
    np.testing.assert_allclose(precision @ mean, slope, atol=1e-10)
    np.testing.assert_allclose(root.T @ root, np.linalg.inv(precision), atol=1e-12)


def test_solve_lower_matches_lapack(x64):
    rng = np.random.default_rng(0)
    matrix, vector = np.tril(rng.normal(size=(5, 3, 3))), rng.normal(size=(5, 3))
    np.testing.assert_allclose(
        solve_lower(*map(jnp.asarray, (matrix, vector))), np.linalg.solve(matrix, vector[..., None])[..., 0]
    )


@pytest.mark.parametrize("partition", PARTITIONS)
def test_inverse_root_whitens_a_precision(partition):
    half, precision = random_precision(partition)
    root = dense(half.inverse_root(floor=1e-9)[0])
    np.testing.assert_allclose(root.T @ precision @ root, np.eye(partition.size), atol=1e-10)


def test_covariance_root_and_its_derivative_match_lapack(x64):
    half = np.random.default_rng(0).normal(size=(6, 4, 4))

    def through(root):
        return jax.jvp(lambda half: root(half @ half.mT + np.eye(4)), (half,), (half[::-1],))

    np.testing.assert_allclose(
        through(covariance_root), through(lambda x: jnp.linalg.cholesky(jnp.linalg.inv(x))), atol=1e-12
    )


def test_an_underestimated_block_does_not_narrow_a_shared_direction():
    """The direction moves one person by 5, whose curvature is 4 and was measured as 1. Undamped, Schur's is -300."""
    measured = Arrow(np.array([[100.0]]), np.zeros(0), np.array([[[20.0]]]), np.ones((1, 1, 1)))
    root, _ = measured.inverse_root(floor=0.25)
    assert root.shared.item() == pytest.approx(2)
    assert root.coupling.item() / root.shared.item() == pytest.approx(-5)
