"""What the densities of ordered categories share."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

MISSING = -1
FAR = 1e12  # stands for an infinite threshold, whose products with zero slopes would be NaN


def checked(response: ArrayLike, highest: Any) -> tuple[Int[Array, "*batch"], Bool[Array, "*batch"]]:
    """Responses as integers, MISSING wherever they are no category; and which are categories, -1 or NaN."""
    response = jnp.asarray(response).astype(float)
    valid = (response >= 0) & (response <= highest) & (response % 1 == 0)
    return jnp.where(valid, response.astype(int), MISSING), valid | jnp.isnan(response) | (response == MISSING)


def every_category(log_prob: Callable[[Array], Array], thresholds: ArrayLike) -> Float[Array, "*batch categories"]:
    return jax.vmap(log_prob, out_axes=-1)(jnp.arange(jnp.asarray(thresholds).shape[-1] + 1))
