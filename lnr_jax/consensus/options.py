"""The `model` section of a config for cultural consensus."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from lnr_jax.options import ModelOptions, Text

MAX_CULTURES = 12

Counts = Annotated[
    list[Annotated[int, Field(ge=1, le=MAX_CULTURES)]],
    BeforeValidator(lambda value: list(value) if isinstance(value, list | tuple | range) else [value]),
    Field(min_length=1),
]


class Consensus(ModelOptions):
    """Informants' ratings of items whose true values nobody knows."""

    family: Literal["consensus"] = "consensus"
    """The model family."""
    cultures: Counts = [1]
    """The number of cultures, or a list of numbers to compare."""
    difficulty: Literal["free", "fixed", "both"] | None = None
    """Whether items differ in difficulty; `both` compares the two. Default: `free`, but `both` for several
    numbers of cultures."""
    correlation: Literal["polychoric", "pearson"] | None = None
    """For the culture check. Default: `polychoric`, or `pearson` with more than 11 categories."""
    replicates: int = Field(default=250, ge=250, le=10_000)
    """The simulated data sets in each check."""
    priors: dict[Text, str] = {}
    """By parameter name; `*` matches any text."""

    def candidates(self) -> list[tuple[int, bool]]:
        """Return each model's number of cultures, and whether its difficulty is free."""
        difficulty = self.difficulty or ("both" if len(set(self.cultures)) > 1 else "free")
        kinds = {"fixed": [False], "free": [True], "both": [False, True]}[difficulty]
        return [(cultures, free) for cultures in sorted(set(self.cultures)) for free in kinds]
