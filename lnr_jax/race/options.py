"""The `model` section of a config for the lognormal race."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, WrapSerializer

from lnr_jax.data.options import Contrasts, Texts
from lnr_jax.options import ModelOptions, Options, Text


class Contaminants(Options):
    """Trials that do not come from the race: a time from `density`, and a response at random."""

    rate: Text | None = None
    """A formula for their share of trials, with a logit link. Default: `1 + (1 | person)`."""
    density: str | None = None
    """A distribution of times in seconds, or `uniform` for the data's range. Default: `half_cauchy` at the median."""


def _switch(value: Any) -> Any:
    # YAML 1.2 reads on, off, yes and no as text, and a key with nothing under it as null, which must not mean off.
    if value is None or str(value).lower() in ("true", "on", "yes"):
        return {}
    return None if str(value).lower() in ("false", "off", "no") else value


def _false_if_off(value: Contaminants | None, serialise: Callable[[Any], Any]) -> Any:
    return False if value is None else serialise(value)


class Race(ModelOptions):
    """A lognormal race whose parameters follow formulas."""

    family: Literal["race"] = "race"
    """The model family."""
    mu: Text | None = None
    """The mean log finishing time. Default: `0 + accumulator + match + (0 + accumulator + match | person)`, and with
    two options a term for the stimulus."""
    sigma: Text | None = None
    """The sd of log finishing times, with a log link. Default: `1 + match + (1 + match || person)` and the conditions
    in `mu`, as far as the data can tell those apart."""
    usual_sigma: Texts | None = None
    """People who have no effects of their own on `sigma`. Default: if `sigma` is not given, those who often respond
    before they can have seen the stimulus."""
    shift: Text | None = None
    """The time outside the race, with a log link; `0` for none. Default: `1 + (1 | person)`, or `0 + person` without
    contaminants."""
    contaminants: Annotated[Contaminants | None, BeforeValidator(_switch), WrapSerializer(_false_if_off)] = (
        Contaminants()
    )
    """`false` turns them off."""
    ar1: bool = False
    """Let each accumulator's residuals follow an AR(1) process over `data.order`, with one `rho`."""
    contrasts: Contrasts = {}
    """By factor: `treatment`, `treatment(reference)`, `sum`, or `{name: {level: code}}`."""
    priors: dict[Text, str] = {}
    """By parameter name; `*` matches any text."""
