"""The log of the gamma function, in a form that compiles quickly.

XLA makes a dozen kernels of its own, and as many again of the derivative.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from lnr_jax.numerics.normal import LOG_SQRT_2PI, horner

_SHIFT = 8
_STIRLING = np.array([1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12])


def _parts(x: Array) -> tuple[Array, Array]:
    """The value and the slope: Stirling's series at x + 8, brought back by the recurrence."""
    inverse = 1 / (y := x + _SHIFT)
    rising, slope = jnp.ones_like(y), jnp.zeros_like(y)  # of x (x + 1) ... (x + 7), over y to the eighth
    for k in range(_SHIFT):
        rising, slope = rising * ((x + k) * inverse), slope * ((x + k) * inverse) + rising * inverse
    series, its_slope = (horner(c.tolist(), inverse * inverse) for c in (_STIRLING, _STIRLING * np.arange(13, 0, -2)))
    value = (x - 0.5) * jnp.log(y) - y + LOG_SQRT_2PI + inverse * series - jnp.log(rising)
    return value, jnp.log(y) - inverse * (0.5 + inverse * its_slope) - slope / rising


@jax.custom_jvp
def log_gamma(x: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Return the log of the gamma function, for x above 0."""
    return _parts(x)[0]


log_gamma.defjvps(lambda tangent, _, x: _parts(x)[1] * tangent)
