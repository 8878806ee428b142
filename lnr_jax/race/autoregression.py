"""AR(1) residuals: u[j] = rho * u[j - 1] + Normal(0, sigma[j]) for each accumulator, with u = 0 before a series.

Given the odd trials' residuals, the even trials are independent races, so their finishing times and contaminants
are integrated out. The odd trials' unobserved residuals are kept as quantiles of what they would be if trials were
independent. They thus move with the parameters, and at rho = 0 the density is exactly that of independent trials.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from lnr_jax.data.tiles import ByOption
from lnr_jax.race.halves import Half, Halves
from lnr_jax.race.likelihood import TrialParameters, log_likelihood
from lnr_jax.race.quantiles import Latents, scores

Pairs = Float[Array, " pairs"]


class Step(NamedTuple):
    """A residual is Normal(link * the one before, variance)."""

    link: Pairs
    variance: Pairs


class Between(NamedTuple):
    """A residual given both neighbours, and the later neighbour given the earlier one alone."""

    mean: Pairs
    variance: Pairs
    surprise: Pairs
    surprise_variance: Pairs


def steps(half: Half, sigma: ByOption, rho: Array) -> list[Step]:
    """Return each accumulator's step from the trial before. The trials of a gap are integrated out."""
    power, spread = rho, jnp.ones_like(rho)
    if half.step_bits:
        power, square = spread, rho
        for bit in half.step_bits:
            power, square = jnp.where(bit, power * square, power), square * square
        spread = (1 - power * power) / (1 - rho * rho)
    return [Step(jnp.where(half.linked, power, 0), s * s * spread) for s in sigma]


def between(before: Pairs, step: Step, after: Pairs, next_step: Step) -> Between:
    expected, total = step.link * before, next_step.variance + next_step.link**2 * step.variance
    surprise, gain = after - next_step.link * expected, step.variance / total
    return Between(expected + next_step.link * gain * surprise, gain * next_step.variance, surprise, total)


def _moved(values: Array, by: int) -> Array:
    return jnp.roll(values, by) if values.ndim else values


def even_given_odd(residuals: ByOption, odd: list[Step], even: list[Step]) -> list[Between]:
    return [
        between(u, own, _moved(u, -1), Step(*(_moved(x, -1) for x in following)))
        for u, following, own in zip(residuals, odd, even, strict=True)
    ]


def odd_given_even(residuals: ByOption, odd: list[Step], even: list[Step]) -> list[Between]:
    return [between(_moved(u, 1), own, u, following) for u, own, following in zip(residuals, odd, even, strict=True)]


def given(parameters: TrialParameters, neighbours: list[Between]) -> TrialParameters:
    """The race that a trial is once its neighbours' residuals are known."""
    mu = [m + found.mean for m, found in zip(parameters.mu, neighbours, strict=True)]
    return parameters._replace(mu=mu, sigma=[jnp.sqrt(found.variance) for found in neighbours])


def alone(parameters: TrialParameters, rho: Array) -> TrialParameters:
    """The race that a trial is, far into a series, if its neighbours are unknown."""
    return parameters._replace(sigma=[s / jnp.sqrt(1 - rho * rho) for s in parameters.sigma])


def log_terms(halves: Halves, tiled: TrialParameters, rho: Array, latents: Latents) -> Float[Array, " runs"]:
    """The log-density of the data and the latents, in sums that each belong to one person."""
    odd, even = halves.parameters(tiled)
    marginal = alone(odd, rho)
    z = scores(halves.odd.observed, marginal, latents)
    neighbours = even_given_odd(
        [z * sd for z, sd in zip(z, marginal.sigma, strict=True)],
        steps(halves.odd, odd.sigma, rho),
        steps(halves.even, even.sigma, rho),
    )
    # Independent trials' likelihood is the Jacobian of the quantiles, once their Gaussian gives way to the chain's.
    own = log_likelihood(halves.odd.observed, marginal, latents.contaminated)
    own += sum(0.5 * z * z + jnp.log(sd) for z, sd in zip(z, marginal.sigma, strict=True))
    chain = sum(-0.5 * (x.surprise**2 / x.surprise_variance + jnp.log(x.surprise_variance)) for x in neighbours)
    terms = jnp.where(halves.odd.filled, own + jnp.roll(chain, 1), 0)
    terms += jnp.where(halves.even.filled, log_likelihood(halves.even.observed, given(even, neighbours)), 0)
    return terms.reshape(len(halves.person), -1).sum(1)
