"""The compiled sum over a rule's nodes, with each person's gradient.

One kernel serves every rule, since the span of nodes is an argument. With a single node it gives the slopes from
which the modes are found.
"""

from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from lnr_jax.numerics.arrow import Values
from lnr_jax.numerics.quadrature import Rule


class Conditional(Protocol):
    """A likelihood given each person's standard normal latents. People lie on every last axis."""

    @property
    def dimensions(self) -> int: ...

    def __hash__(self) -> int: ...

    def prepare(self, parameters: Any, people: Any) -> Any:
        """The work that does not depend on the latents."""

    def __call__(
        self, prepared: Any, latent: Float[Array, "dimensions people"], people: Any
    ) -> tuple[Float[Array, " people"], Float[Array, "scores people"]]:
        """The log-likelihood, and the functions of the latents that are reported as scores."""


class Means(NamedTuple):
    """The log of each person's integral, and posterior means."""

    log_likelihood: Float[Values, "*sets people"]
    slope: Float[Values, "*sets dimensions people"]  # of the conditional log-likelihood, in the latents
    scores: Float[Values, "*sets scores people"]
    squares: Float[Values, "*sets scores people"]


def sum_nodes(conditional: Conditional, rule: Rule, span: Int[Array, "2"], chunks: tuple) -> tuple[Means, Any]:
    def integrate(chunk: tuple) -> tuple[Means, Any]:
        parameters, people, centre, root = chunk
        # A copy of the parameters for each person gives each person's gradient.
        copies = jax.tree.map(lambda x: jnp.broadcast_to(x[..., None], (*x.shape, centre.shape[-1])), parameters)
        prepared, pull_back = jax.vjp(lambda copies: conditional.prepare(copies, people), copies)

        @jax.jit
        def at(latent: Array) -> tuple[Array, Any]:
            value, slopes, scores = jax.vjp(partial(conditional, people=people), prepared, latent, has_aux=True)
            ones = jnp.ones_like(value)
            return value - sum(x * x for x in latent) / 2, (ones, *slopes(ones), scores, scores * scores)

        def add(k: Array, state: tuple[Array, Any]) -> tuple[Array, Any]:
            value, terms = at(sum((rule.nodes[k, d] * axis for d, axis in enumerate(root)), centre))
            peak = jnp.maximum(state[0], value := value + rule.log_weights[k])
            old, new = jnp.exp(state[0] - peak), jnp.exp(value - peak)
            return peak, jax.tree.map(lambda total, term: old * total + new * term, state[1], terms)

        lowest, zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(at, centre))
        peak, (mass, *sums) = jax.lax.fori_loop(span[0], span[1], add, (lowest + jnp.finfo(centre.dtype).min, zeros))
        gradient, *means = jax.tree.map(lambda total: total / mass, sums)
        return Means(peak + jnp.log(mass), *means), pull_back(gradient)[0]

    return jax.lax.map(integrate, chunks)
