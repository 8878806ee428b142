"""The families that a config can name."""

from lnr_jax.consensus.family import ConsensusFamily
from lnr_jax.errors import InputError, nearest
from lnr_jax.family import Family
from lnr_jax.race.family import RaceFamily
from lnr_jax.thresholds.family import ThresholdFamily

DEFAULT_FAMILY: Family = RaceFamily()
_BUILT_IN: tuple[Family, ...] = DEFAULT_FAMILY, ConsensusFamily(), ThresholdFamily()
FAMILIES = {family.name: family for family in _BUILT_IN}


def register_family(family: Family) -> None:
    """Let this process fit, simulate and open models of a family of your own. It replaces an earlier one of yours."""
    if any(family.name == other.name for other in _BUILT_IN):
        raise InputError(f"lnr_jax has a family called {family.name!r}. Give your options' `family` another default.")
    FAMILIES[family.name] = family


def family_named(name: str) -> Family:
    if name not in FAMILIES:
        raise InputError(f"{name!r} is not a family. {nearest(name, FAMILIES)}", ("family",))
    return FAMILIES[name]
