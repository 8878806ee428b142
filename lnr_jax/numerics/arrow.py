"""Square roots of block-arrow covariances.

A vector is laid out as [shared | loose | blocks]. People are independent given the shared coordinates, so
the precision is a dense border, one small block a person, and their coupling. Loose coordinates are those
too numerous for either place; they get a diagonal only.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Shaped

Values = Any  # a NumPy array on the host, or a JAX array inside a compiled kernel


class Partition(NamedTuple):
    shared: int
    loose: int
    people: int
    block: int

    @property
    def size(self) -> int:
        return self.shared + self.loose + self.block * self.people

    def split(self, vector: Shaped[Values, "*batch size"]) -> tuple[Values, Values, Values]:
        """The three parts of the last axis, with the blocks as (people, block)."""
        edge = self.shared + self.loose
        blocks = vector[..., edge:].reshape(*vector.shape[:-1], self.people, self.block)
        return vector[..., : self.shared], vector[..., self.shared : edge], blocks


def join(shared: Values, loose: Values, blocks: Values) -> Shaped[Values, " size"]:
    return shared.__array_namespace__().concat([shared, loose, blocks.reshape(-1)])


class Arrow(NamedTuple):
    """The matrix [[shared, 0, 0], [0, diag(loose), 0], [coupling, 0, blocks]], or that half of a symmetric one.

    Every part is stored transposed, columns first.
    """

    shared: Float[Values, "shared shared"]
    loose: Float[Values, " loose"]
    coupling: Float[Values, "shared people block"]
    blocks: Float[Values, "people block block"]

    @classmethod
    def diagonal(cls, partition: Partition, values: Float[np.ndarray, " size"]) -> Self:
        shared, loose, blocks = partition.split(values)
        coupling = np.zeros((partition.shared, *blocks.shape))
        return cls(np.diag(shared), loose, coupling, np.eye(partition.block) * blocks[:, None])

    @property
    def partition(self) -> Partition:
        shared, people, block = self.coupling.shape
        return Partition(shared, len(self.loose), people, block)

    def single(self) -> Self:
        return type(self)(*(np.ascontiguousarray(part, np.float32) for part in self))

    def _flat_coupling(self) -> Values:
        shared, people, block = self.coupling.shape
        return self.coupling.reshape(shared, people * block)

    def times(self, vector: Float[Values, " size"]) -> Float[Values, " size"]:
        shared, loose, blocks = self.partition.split(vector)
        own = (blocks[:, None] @ self.blocks).reshape(-1)
        return join(shared @ self.shared, loose * self.loose, own + shared @ self._flat_coupling())

    def transpose_times(self, vector: Float[Values, " size"]) -> Float[Values, " size"]:
        shared, loose, blocks = self.partition.split(vector)
        border = self.shared @ shared + self._flat_coupling() @ blocks.reshape(-1)
        return join(border, loose * self.loose, self.blocks @ blocks[..., None])

    def inverse(self) -> Self:
        shared, blocks = np.linalg.inv(self.shared), np.linalg.inv(self.blocks)
        return type(self)(shared, 1 / self.loose, -np.tensordot(shared, _through(self.coupling, blocks), 1), blocks)

    def compose(self, inner: Self) -> Self:
        """The product self @ inner."""
        coupling = np.tensordot(inner.shared, self.coupling, 1) + _through(inner.coupling, self.blocks)
        return type(self)(inner.shared @ self.shared, inner.loose * self.loose, coupling, inner.blocks @ self.blocks)

    def inverse_root(self, floor: float) -> tuple[Self, Float[np.ndarray, " shared"]]:
        """A root R with R @ R.T the inverse of this symmetric matrix, whose eigenvalues are kept above `floor`.

        The Schur complement's own eigenvalues come with it.
        """
        blocks, _ = _inverse_root(self.blocks, floor)
        half = _through(self.coupling, blocks)
        explained = np.tensordot(half, half, ((1, 2), (1, 2)))
        damping = _damping(self.shared, explained)
        half = np.tensordot(damping, half, 1)
        shared, values = _inverse_root(self.shared - damping @ explained, floor)
        coupling = -np.tensordot(shared, _through(half, blocks), 1)
        return type(self)(shared, np.maximum(np.abs(self.loose), floor) ** -0.5, coupling, blocks), values


def _damping(
    curvature: Float[np.ndarray, "shared shared"], explained: Float[np.ndarray, "shared shared"]
) -> Float[np.ndarray, "shared shared"]:
    """The map that scales the coupling down wherever the blocks would explain more curvature than there is.

    That happens only if a block's curvature was underestimated. The Schur complement would turn negative, and
    repeated corrections would narrow that direction until no chain could move along it.
    """
    root, _ = _inverse_root(curvature, 1e-12)
    shares, axes = np.linalg.eigh(root @ explained @ root)
    if (shares <= 1).all():
        return np.eye(len(shares))
    return np.linalg.solve(root, axes / np.maximum(shares, 1)) @ axes.T @ root


def _through(
    coupling: Float[np.ndarray, "shared people block"], blocks: Float[np.ndarray, "people block block"]
) -> Float[np.ndarray, "shared people block"]:
    return (coupling.swapaxes(0, 1) @ blocks).swapaxes(0, 1)


def _inverse_root(matrix: Float[np.ndarray, "*batch n n"], floor: float) -> tuple[np.ndarray, np.ndarray]:
    """The symmetric root, which turns the axes least, and the eigenvalues. Negative curvature counts by its size."""
    values, vectors = np.linalg.eigh((matrix + matrix.mT) / 2)
    return (vectors / np.sqrt(np.maximum(np.abs(values), floor))[..., None, :]) @ vectors.mT, values
