"""A config: the whole set of options, and reading it from YAML with errors that point at their line."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from pydantic import SerializeAsAny, ValidationError, field_validator, model_validator
from ruamel.yaml import YAML, events
from ruamel.yaml.constructor import RoundTripConstructor
from ruamel.yaml.error import YAMLError

from lnr_jax.data.options import COMMON_OPTIONS, Data
from lnr_jax.errors import InputError, Key, nearest
from lnr_jax.families import DEFAULT_FAMILY, FAMILIES, family_named
from lnr_jax.family import Family
from lnr_jax.inference.options import Inference
from lnr_jax.options import ModelOptions, Options

MAX_CHARACTERS, MAX_VALUES, MAX_DEPTH = 500_000, 50_000, 20


def data_options(data: Any) -> Data | dict[str, Any]:
    """Return a Python call's `data`, which is easily mistaken for the place of the table."""
    if not isinstance(data, Data | dict | None):
        raise InputError(
            f"data= takes the options for reading a table, not a {type(data).__name__}. Pass the table or its path as "
            "the second argument."
        )
    return data or {}


class Config(Options):
    data: Data = Data()
    model: SerializeAsAny[ModelOptions] = DEFAULT_FAMILY.options.model_validate({})
    inference: Inference = Inference()
    report: bool = True
    """Write report.html."""

    @classmethod
    def of(cls, model: Any, data: Any, inference: Any = None, report: bool = True) -> Self:
        """Make one from the arguments of a Python call."""
        return cls.model_validate(
            {"model": model, "data": data_options(data), "inference": inference or {}, "report": report}
        )

    @property
    def family(self) -> Family:
        return family_named(self.model.family)

    @field_validator("model", mode="before")
    @classmethod
    def _choose_family(cls, given: Any) -> ModelOptions:
        if isinstance(given, ModelOptions):
            family_named(given.family)
            return given
        options = given if isinstance(given, dict) else {}
        family = family_named(str(options.get("family", DEFAULT_FAMILY.name)))
        for key in options:
            owners = [name for name, other in FAMILIES.items() if key in other.options.model_fields]
            if owners and family.name not in owners:
                message = f"this option needs model.family to be {' or '.join(owners)}, not {family.name}."
                raise InputError(message, (key,))
        return family.options.model_validate(given)

    @model_validator(mode="after")
    def _refuse_unread(self) -> Self:
        for name in self.data.model_dump(exclude_defaults=True):
            if name not in (*COMMON_OPTIONS, *self.family.data_options):
                raise InputError(f"model.family is {self.model.family}, which has no such option.", ("data", name))
        return self


class _Constructor(RoundTripConstructor):
    """Labels stay as they were typed: 007 is not 7, 1_1 is not 11, and 2024-01-05 is no date."""

    def whole_number(self, node: Any) -> Any:
        """Options that take numbers read them from text too."""
        return self.construct_yaml_int(node) if re.fullmatch(r"[-+]?(0|[1-9]\d*)", node.value) else node.value

    def decimal_number(self, node: Any) -> Any:
        """Return a number that remembers its spelling, since it may be a label or a value."""
        number = float(self.construct_yaml_float(node))
        is_plain = re.fullmatch(r"\+.*|-?\..*|-?\d+\.0*", node.value)
        return number if is_plain else _Spelled(number, node.value)

    def date(self, node: Any) -> str:
        return node.value


class _Spelled(float):
    text: str

    def __new__(cls, number: float, text: str = "") -> Self:
        spelled = super().__new__(cls, number)
        spelled.text = text
        return spelled

    def __str__(self) -> str:
        return self.text


_Constructor.add_constructor("tag:yaml.org,2002:int", _Constructor.whole_number)
_Constructor.add_constructor("tag:yaml.org,2002:float", _Constructor.decimal_number)
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", _Constructor.date)


def _refuse_excess(text: str, source: str) -> None:
    """Refuse YAML that is deep, tagged or multiplied by aliases, from the parser's events and before it is built."""
    values, open_at, sizes = 0, [], dict[str | None, int]()
    for event in YAML().parse(text):
        place = f"{source}, line {event.start_mark.line + 1}"
        if getattr(event, "tag", None):
            raise InputError(f"{place}: a config takes no tags. Put text that begins with ! between quotes.")
        if isinstance(event, events.AliasEvent):
            values += sizes.get(event.anchor, 1)
        elif isinstance(event, events.NodeEvent):
            values += 1
        if isinstance(event, events.CollectionStartEvent):
            open_at.append((event.anchor, values))
            sizes[event.anchor] = MAX_VALUES  # an alias inside its own anchor has no end
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = open_at.pop()
            sizes[anchor] = values - before + 1
        if len(open_at) > MAX_DEPTH:
            raise InputError(f"{place}: this is nested deeper than the limit of {MAX_DEPTH} levels.")
        if values > MAX_VALUES:
            raise InputError(f"{place}: with its aliases written out, this has over {MAX_VALUES:,} values, the limit.")


@lru_cache(256)  # a batch reads one config for many jobs
def _parse(text: str, source: str) -> Any:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{source} is longer than a config's limit of {MAX_CHARACTERS:,} characters. Is it the data?")
    try:
        _refuse_excess(text, source)
        reader = YAML()
        reader.Constructor = _Constructor
        return reader.load(text)
    except InputError:
        raise
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{source}, line {mark.line + 1}" if mark else source
        raise InputError(f"{place}: this is not valid YAML: {getattr(error, 'problem', error)}.") from None


def _first_problem(error: ValidationError) -> InputError:
    detail = error.errors()[0]
    cause = detail.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return InputError(cause.message, detail["loc"] + cause.key)
    message = detail["msg"].replace("Input should", f"{detail['input']!r} should", 1)
    if detail["type"] == "literal_error":
        choices = detail["ctx"]["expected"].replace(" or ", ", ").split(", ")
        message = f"{detail['input']!r} is not a choice. {nearest(str(detail['input']), [c[1:-1] for c in choices])}"
    elif detail["type"] == "model_type":
        message = f"this takes options as 'name: value', not {detail['input']!r}"
    return InputError(message.removesuffix(".") + "." * (not message.endswith("?")), detail["loc"])


@contextmanager
def plain_validation() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise _first_problem(error) from None


def _put(document: dict, name: str, value: Any) -> Key:
    *sections, last = key = name.strip().split(".")
    if len(sections) > MAX_DEPTH:
        raise InputError(f"{name[:40]}... is nested deeper than the limit of {MAX_DEPTH} levels.")
    for section in sections:
        if not isinstance(document.get(section), dict):
            document[section] = {}
        document = document[section]
    document[last] = deepcopy(value)
    return tuple(key)


def _apply(document: dict, setting: str) -> Key:
    name, equals, value = setting.partition("=")
    if not equals:
        raise InputError(f"--set takes key=value, such as inference.chains=8, not {setting!r}.")
    return _put(document, name, _parse(value, f"--set {name}"))


def read_settings(settings: Sequence[str]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for setting in settings:
        _apply(document, setting)
    return document


class YamlFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._changed_by: dict[Key, str] = {}
        try:
            with path.open(encoding="utf-8-sig") as file:
                self._text = file.read(MAX_CHARACTERS + 1)
        except (OSError, UnicodeError) as error:
            raise InputError(f"cannot read {path}: {getattr(error, 'strerror', 'it is not UTF-8 text')}.") from None

    def document(self) -> Any:
        return deepcopy(_parse(self._text, str(self.path))) or {}

    def _place(self, key: Key) -> str:
        for changed, origin in reversed(self._changed_by.items()):
            if changed[: len(key)] == key[: len(changed)]:
                return origin
        place, node = str(self.path), _parse(self._text, str(self.path))
        for part in key:
            if isinstance(node, dict) and part in node:
                line = (node.lc.data or {}).get(part, [node.lc.line])[0]  # type: ignore[attr-defined]
            elif isinstance(node, list) and isinstance(part, int) and part < len(node):
                line = node.lc.item(part)[0]  # type: ignore[attr-defined]
            else:
                break
            place, node = f"{self.path}, line {line + 1}", node[part]
        return place

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Prefix an option's error with the line, or whatever else gave the option."""
        try:
            yield
        except InputError as error:
            if not error.key:
                raise
            raise InputError(f"{self._place(error.key)}: {error}") from None


class ConfigFile(YamlFile):
    """`changes` are values by dotted name, from `origin`. `settings`, such as "inference.chains=8", come after them."""

    def __init__(
        self, path: Path, settings: Sequence[str] = (), changes: Mapping[str, Any] | None = None, origin: str = ""
    ) -> None:
        super().__init__(path)
        if not isinstance(document := self.document(), dict):
            raise InputError(f"{path} is not a config. It should have the sections data, model and inference.")
        document = {name: section for name, section in document.items() if section is not None}
        if isinstance(data := document.get("data"), dict) and isinstance(data.get("file"), str):
            data["file"] = path.parent / Path(data["file"]).expanduser()
        self._changed_by = {_put(document, name, value): origin for name, value in (changes or {}).items()}
        self._changed_by |= {_apply(document, setting): "--set" for setting in settings}
        with self.locating_errors(), plain_validation():
            self.config = Config.model_validate(document)
