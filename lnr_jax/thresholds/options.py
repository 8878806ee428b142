"""The `model` section of a config for scaled thresholds."""

from typing import Literal, Self

from pydantic import Field, model_validator

from lnr_jax.data.options import Contrasts, Texts
from lnr_jax.errors import InputError
from lnr_jax.options import ModelOptions, Options, Text

Variant = Literal["stm", "grm", "prm", "grddm"]
Logit = Literal["cumulative", "adjacent"]
Constraint = Literal["median", "sum"]


class Dif(Options):
    """Differential item functioning: items that work differently for people with the same trait."""

    by: Text
    """A formula of the people's covariates."""
    items: Texts = Field(min_length=1)
    """The items to examine. The others are the anchors, and each trait needs one."""
    discrimination: bool = False
    """Let the covariates change these items' discriminations, as well as their midpoints."""


class Thresholds(ModelOptions):
    """Ratings that follow from a trait and from a style of using the scale."""

    family: Literal["thresholds"] = "thresholds"
    """The model family."""
    variant: Variant = "stm"
    """What the style scales: the thresholds, nothing (graded response), the whole logit (person reliability), or the
    discrimination (differential discrimination)."""
    logit: Logit = "cumulative"
    """`adjacent` gives Jin and Wang's model, and with `grm` the generalised partial credit model."""
    constraint: Constraint = "median"
    """Which statistic of an item's deviations is zero."""
    discrimination: Literal["free", "equal", "one"] | None = None
    """One for each item, one for all, or fixed at 1. Default: `free`, and for `prm` `one`."""
    traits: dict[Text, Texts] = {}
    """Several correlated traits, as `{name: [items]}`. Default: one trait."""
    trait: Text | None = None
    """A formula of covariates for each trait's mean. Default: `dif.by`, or none."""
    trait_sd: Text | None = None
    """A formula of covariates for the log of each trait's sd. Default: the factors in `trait`, `style` and `dif.by`."""
    style: Text | None = None
    """A formula of covariates for the mean of log style. Default: `dif.by`, or none."""
    dif: Dif | None = None
    contrasts: Contrasts = {}
    """As for the race."""
    priors: dict[Text, str] = {}
    """For MCMC, by parameter name; `*` matches any text."""

    @model_validator(mode="after")
    def _refuse_meaningless(self) -> Self:
        if self.variant == "grm" and self.style not in (None, "1"):
            raise InputError("the graded response model has no style to explain.", ("style",))
        if self.variant == "prm" and self.discrimination not in (None, "one"):
            raise InputError("in the person reliability model only people have one.", ("discrimination",))
        return self

    def with_defaults(self) -> Self:
        by = self.dif.by if self.dif else "1"
        return self.model_copy(
            update={
                "discrimination": self.discrimination or ("one" if self.variant == "prm" else "free"),
                "trait": self.trait or by,
                "style": self.style or ("1" if self.variant == "grm" else by),
            }
        )
