"""The links between a parameter and the sum of its effects."""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy import special


@dataclass(frozen=True)
class Link:
    prefix: str  # of the names of the coefficients
    low: float  # the parameter's range
    high: float
    # A batch compares models across processes by their repr, which for a function holds its address.
    forward: Callable[[np.ndarray], np.ndarray] = field(repr=False)
    inverse: Callable[[np.ndarray], np.ndarray] = field(repr=False)
    traced_inverse: Callable[[Array], Array] = field(repr=False)


IDENTITY = Link("", -np.inf, np.inf, np.asarray, np.asarray, jnp.asarray)
LOG = Link("log_", 0, np.inf, np.log, np.exp, jnp.exp)
LOGIT = Link("logit_", 0, 1, special.logit, special.expit, jax.nn.sigmoid)
