"""The options of a batch file."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt, StringConstraints, field_validator, model_validator

from lnr_jax.data.options import Texts
from lnr_jax.errors import InputError
from lnr_jax.options import Options, Text

_SECTIONS = "data", "model", "inference"

Line = Annotated[Text, StringConstraints(pattern=r"^[^\r\n]*$")]  # a second line would run in the job's script
Flag = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z_-]*$")]


class _Changes(Options):
    set: dict[str, Any] = {}
    """Options to change in the configs, as `{inference.chains: 8}`."""

    @field_validator("set")
    @classmethod
    def _open_sections(cls, given: dict[str, Any]) -> dict[str, Any]:
        """`{inference: {chains: 8}}` changes one option too, and does not empty the section."""
        flat: dict[str, Any] = {}
        for key, value in given.items():
            is_section = key in _SECTIONS and isinstance(value, Mapping)
            flat |= {f"{key}.{name}": x for name, x in value.items()} if is_section else {key: value}
        return flat


class Entry(_Changes):
    """A job for every combination of its configs, data files, grid and split."""

    config: Texts = Field(min_length=1)
    """One config, or a list of them."""
    data: Texts = []
    """Data files, each fitted by itself, as is each file that a pattern with `*` matches. Default: the config's."""
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    """Options with the values to try, as `{model.cultures: [1, 2, 3]}`."""
    split_by: Texts = []
    """Columns, each of whose combinations of values is fitted by itself."""

    @field_validator("grid")
    @classmethod
    def _refuse_bare_names(cls, given: dict[str, Any]) -> dict[str, Any]:
        for key in given:
            if key.partition(".")[0] not in (*_SECTIONS, "report"):
                raise InputError("an option begins with its section, as in inference.method.", (key,))
        return given


class Slurm(Options):
    """What each task of the array asks for."""

    partition: Line | None = None
    """Default: the cluster's."""
    minutes: int = Field(default=240, ge=3)
    """A task's time limit. One that reaches it saves its progress and queues again."""
    cpus: PositiveInt = 4
    """Cores for a task."""
    gpus: int = Field(default=0, ge=0)
    """GPUs for a task. With any, a fit that finds none fails."""
    memory_gb: PositiveInt = 8
    """Memory for a task."""
    tasks: int = Field(default=100, ge=1, le=1000)
    """The most tasks to share the jobs among. Fewer tasks compile less often."""
    sbatch: dict[Flag, bool | Line] = {}
    """Other options of sbatch, as `{account: psy, qos: long}`."""

    def flags(self) -> dict[str, bool | str]:
        """The options in `sbatch`, spelled as sbatch spells them."""
        return {flag.replace("_", "-"): value for flag, value in self.sbatch.items()}

    def memory_flags(self) -> list[str]:
        """The flags that ask for memory in place of `memory_gb`, since sbatch takes only one way of asking."""
        return [flag for flag, value in self.flags().items() if value and flag in ("mem-per-cpu", "mem-per-gpu")]

    @model_validator(mode="after")
    def _refuse_memory_twice(self) -> Self:
        if "memory_gb" in self.model_fields_set and self.memory_flags():
            raise InputError(f"sbatch has {self.memory_flags()[0]} too. Give only one of them.", ("memory_gb",))
        return self


class Batch(_Changes):
    jobs: list[Entry] = Field(min_length=1)
    """What to fit."""
    workers: PositiveInt | None = None
    """Processes on this machine. Default: one a GPU, or else one a core while each has 4 GB of memory."""
    together: int | None = Field(default=None, ge=1, le=256)
    """The most fits of one form to vmap together. Default: 16 on a GPU, and 1 on a CPU."""
    slurm: Slurm | None = None
    """Run on a SLURM cluster instead of this machine."""
