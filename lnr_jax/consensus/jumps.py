"""Moving informants between the modes that their shift bias has, one for each culture."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from numpyro import handlers

from lnr_jax.consensus.program import Arrays, ConsensusProgram
from lnr_jax.inference.model import Inputs, Sites


def _fitting_shifts(sites: Sites, arrays: Arrays) -> Float[Array, "people cultures"]:
    """Roughly the shift that centres an informant's ratings in each culture. It does not depend on the present one."""
    truth, threshold = (jnp.sqrt(sites["competence_mean"]) * sites[name].T for name in ("truth", "threshold"))
    edges = jnp.concatenate([threshold[:1], threshold, threshold[-1:]])
    by_rating = truth[arrays.item], ((edges[:-1] + edges[1:]) / 2)[arrays.code], jnp.ones((*arrays.item.shape, 1))
    truths, middles, counts = (
        jax.ops.segment_sum((x * arrays.filled[..., None]).sum(0), arrays.person, len(arrays.likely)) for x in by_rating
    )
    scale_bias = jnp.exp(sites["informant_logs"][:, 1:].sum(1, keepdims=True))
    return (truths - scale_bias * middles) / jnp.maximum(counts, 1)


@dataclass(frozen=True)
class CultureJumps:
    """A Metropolis step for all informants at once. Each tries the difference of two cultures' fitting shifts."""

    program: ConsensusProgram
    draws = ("informant",)

    def __call__(self, key: Array, sites: Sites, inputs: Inputs) -> tuple[Sites, None]:
        def log_density(informant: Float[Array, "people parameters"]) -> Float[Array, " people"]:
            given = sites | {"informant": informant}
            # Only the sampled sites: the deterministic ones must follow the proposal.
            values = handlers.substitute(
                substitute_fn=lambda s: given.get(s["name"]) if s["type"] == "sample" else None
            )
            with handlers.block(), handlers.trace() as trace, values:
                self.program(inputs.data)
            guide, rest = (trace[name]["fn"].log_prob(trace[name]["value"]) for name in ("informant", "ratings"))
            return guide + rest

        shifts, current = _fitting_shifts(sites, inputs.data), sites["informant"]
        people, cultures = shifts.shape
        leave, step, chance = jax.random.uniform(key, (3, people))
        leave = (leave * cultures).astype(int)
        join = (leave + 1 + (step * (cultures - 1)).astype(int)) % cultures
        proposed = current.at[:, 0].add(shifts[jnp.arange(people), join] - shifts[jnp.arange(people), leave])
        before, after = jax.lax.map(log_density, jnp.stack([current, proposed]))
        return {"informant": jnp.where((jnp.log(chance) < after - before)[:, None], proposed, current)}, None

    def before_metropolis(self, key: Array, sites: Sites, inputs: Inputs) -> None:
        """There are no latents."""
