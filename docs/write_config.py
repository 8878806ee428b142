"""Writes config.md from the options' own descriptions."""

import json
from pathlib import Path
from typing import get_args, get_origin

from lnr_jax.options import Options
from lnr_jax.run.config import Config

HEADER = """# Config reference

A config has the sections `data`, `model` and `inference`, and `report`. Every option has a default.
[race.md](race.md) explains formulas, expressions and priors. `docs/write_config.py` writes this page.

| Option | Default | Meaning |
|---|---|---|
"""


def rows(options: type[Options], prefix: str = "") -> list[str]:
    lines = []
    for name, field in options.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation))
        nested = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Options)]
        if field.description:
            plain = not field.is_required() and not nested and field.default not in (None, [], {})
            default = f"`{json.dumps(field.default)}`" if plain else ""
            choices = [f"`{kind}`" for kind in kinds if isinstance(kind, str)]
            meaning = " ".join(field.description.split()) + (f" One of {', '.join(choices)}." if choices else "")
            lines.append(f"| `{prefix}{name}` | {default} | " + meaning.replace("|", r"\|") + " |\n")
        for kind in nested:
            lines += rows(kind, f"{prefix}{name}." + ("<name>." if get_origin(field.annotation) is dict else ""))
    return lines


def page() -> str:
    return HEADER + "".join(rows(Config))


if __name__ == "__main__":
    Path(__file__).with_name("config.md").write_text(page(), "utf-8")
