"""A whole family from one measurement: two functions, and parameters that follow formulas."""

from lnr_jax.measured.family import MeasuredFamily
from lnr_jax.measured.model import FormulaOptions, Measurement
from lnr_jax.regression.links import IDENTITY, LOG, LOGIT
from lnr_jax.regression.parameter import Parameter

__all__ = ["IDENTITY", "LOG", "LOGIT", "FormulaOptions", "MeasuredFamily", "Measurement", "Parameter"]
