"""The `data` section of a config."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from lnr_jax.errors import InputError
from lnr_jax.options import Options, Text, as_plain

SECONDS = {"s": 1.0, "ms": 0.001, "min": 60.0}

Texts = Annotated[list[Text], BeforeValidator(lambda value: [value] if isinstance(value, str | int | float) else value)]
Contrasts = dict[Text, str | dict[Text, dict[Text, float]]]

# The options that every family reads, and those that every table of ratings has.
COMMON_OPTIONS = (
    "file", "sheet", "header_row", "first_row", "separator", "decimal", "thousands", "encoding", "letter_case",
    "zero_padding", "person", "factors", "only", "exclude", "derive", "simulate",
)  # fmt: skip
RATING_OPTIONS = (
    "item", "response", "items", "ignore", "scale", "item_scales", "missing", "reverse", "exclude_constant", "raters",
)  # fmt: skip


class Nested(Options):
    """A column of a simulated design that follows from another."""

    by: Text
    """The crossed column whose levels decide this one."""
    values: list[Text] = Field(min_length=1)
    """One value a level of `by`, repeated if there are more levels."""


class Simulation(Options):
    """A design and true values to simulate from."""

    crossed: dict[Text, PositiveInt | list[Text]] = {}
    """Columns that are fully crossed, each with its labels or their number. A label given twice gets twice the rows."""
    nested: dict[Text, Nested] = {}
    """Columns that follow from a crossed one."""
    repeats: PositiveInt = 1
    """Rows for each combination of the crossed columns."""
    parameters: dict[Text, float | list[float] | str] = {}
    """True values by parameter name: a number, a list (repeated to fill the parameter) or a distribution."""


class Data(Options):
    """Where the data are, and what their columns mean."""

    file: Path | None = None
    """A CSV, TSV, Excel, Parquet, SPSS or R file, or a pattern with `*`. In a config it is relative to the config."""
    sheet: Text | None = None
    """The name of the sheet, if a workbook has several; or of the table, if an R workspace has."""
    header_row: PositiveInt | None = None
    """The line of a text file, or row of a sheet, that names the columns. Default: the first that is not blank."""
    first_row: PositiveInt | None = None
    """The line or row at which the data begin. Default: the one after the header."""
    separator: str | None = Field(default=None, min_length=1, max_length=1)
    """The character between a text file's columns. Default: the tab, semicolon, comma or bar that divides it evenly."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Default: the one that each column uses."""
    thousands: Literal[".", ",", " ", "'"] | None = None
    """The mark between thousands, if numbers have one."""
    encoding: str = "utf-8"
    """The file's text encoding."""
    letter_case: Literal["ignore", "matters"] | None = None
    """Whether labels such as `Left` and `left` are one or two. Default: one, but a column with both is refused."""
    zero_padding: Literal["ignore", "matters"] | None = None
    """Whether labels such as `001` and `1` are one or two. Default: two, but a column with both is refused."""
    person: Text | None = None
    """The column of people. Default: `person`, or else the formulas' only grouping, or a wide table's rows."""
    rt: Text = "rt"
    """The column of response times."""
    time_unit: Literal["s", "ms", "min"] = "s"
    """The unit of that column. Priors and results are always in seconds."""
    resolution: float | None = Field(default=None, ge=0)
    """The step to which times were rounded, in `time_unit`; 0 takes them as exact. Default: any coarse step that they
    all lie on."""
    rounding: Literal["nearest", "down", "up"] = "nearest"
    """How they were rounded to that step."""
    response: Text = "response"
    """The column of chosen options, or of the ratings in a long table."""
    accuracy: Text | None = None
    """A column of 1 (correct) and 0 (error), read instead of `response`."""
    stimulus: Literal[False] | Text | None = None
    """The column of correct options, for `match`. Default: `stimulus`, if there is one; `false` for none."""
    key: dict[Text, Text] = {}
    """The correct option of each item, as `{item: option}`, if no column holds it."""
    item: Literal[False] | Text | None = None
    """The column of items. For ratings, it makes the table a long one. For trials it gives `ability` and
    `difficulty`, and the default is `item`, if `mu` is a test's; `false` for none."""
    wide: dict[Text, Text] = {}
    """For a row a person, the columns to stack into trials, as `{rt: rt_*, response: answer_*}`; `*` is the item."""
    order: Text | None = None
    """The column that counts each person's trials. A number that is skipped, or excluded, leaves a gap."""
    block: Texts = []
    """Columns at whose every value a person's series of trials starts afresh."""
    timeout: Text | None = None
    """A condition, such as `missing(response)`, that marks the trials with no response by their deadline."""
    deadline: Text | None = None
    """A number, column or expression for that deadline, in `time_unit`. It goes with `timeout` or `nogo`."""
    nogo: Text | None = None
    """In a go/no-go task, the label of the option that is chosen by not responding."""
    window: tuple[Text | None, Text | None] | None = None
    """`[shortest, longest]` times to keep, which the likelihood allows for. Each is like `deadline`, or `null`."""
    accumulators: list[Text] | None = None
    """The response options, in order. Default: those in the data, sorted."""
    available: Text | None = None
    """A condition, such as `accumulator <= options`, that says which options a trial offered. Default: all."""
    per_option: dict[Text, dict[Text, Text]] = {}
    """Covariates with a value for each option, as `{name: {option: column}}`."""
    scale: Texts = []
    """The rating scale, as `[lowest, highest]` or as every label in order. Ratings need it."""
    item_scales: dict[Text, Texts] = {}
    """The scales of the items that have another, as `{item: scale}`."""
    items: Texts = []
    """The items to fit. In any list of items, `*` matches any text. Default: every column with no other use."""
    raters: Texts = []
    """For a table with a row for each item: the columns that are people, such as `rater*`, or `'*'` for all."""
    ignore: Texts = []
    """Columns, or a long table's items, that are not to be fitted."""
    missing: Texts = []
    """Codes that stand for no answer, besides a blank, `NA`, `N/A` and `NaN`."""
    reverse: Texts = []
    """Items whose scale is turned round before fitting."""
    exclude_constant: bool = False
    """Leave out the people who gave one answer throughout."""
    weights: Text | None = None
    """The column of each person's weight."""
    weights_are: Literal["frequency", "sampling"] | None = None
    """Counts of people who answered alike, or a survey's weights. Default: `frequency` if all are whole numbers."""
    factors: Texts = []
    """Columns of numbers that formulas should take as labels."""
    only: dict[Text, Text] = {}
    """Keep just the rows with these labels, as `{site: Leiden}`. The others are left out and counted."""
    exclude: Texts = []
    """Conditions, such as `rt > 10`. Rows that meet any are left out and counted."""
    derive: dict[Text, Text] = {}
    """New columns as `{name: expression}`, computed in order after the exclusions."""
    simulate: Simulation | None = None
    """True values for `lnr-jax simulate`, and the design to use when there is no file."""

    @model_validator(mode="before")
    @classmethod
    def _read_raters_as_long(cls, given: Any) -> Any:
        """The raters' columns are stacked, and a long table names its column of items."""
        if isinstance(given, dict) and as_plain(given.get("raters")) and not given.get("item"):
            return given | {"item": "item"}
        return given

    @model_validator(mode="after")
    def _refuse_kind_of_no_weights(self) -> Self:
        if self.weights_are and not self.weights:
            raise InputError("name their column in data.weights.", ("weights_are",))
        return self

    @model_validator(mode="after")
    def _refuse_one_mark_for_both(self) -> Self:
        if self.thousands and self.thousands == self.decimal:
            raise InputError("it must differ from data.decimal.", ("thousands",))
        return self
