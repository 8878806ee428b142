"""Writes config.md from the options' own descriptions."""

import json
import re
from pathlib import Path
from typing import get_args, get_origin

from lnr_jax.data.options import COMMON_OPTIONS
from lnr_jax.families import FAMILIES
from lnr_jax.options import Options
from lnr_jax.run.batch.options import Batch
from lnr_jax.run.config import Config

HEADER = """# Config reference

A config has the sections `data`, `model` and `inference`, and `report`. Every option has a default.
[race.md](race.md) explains formulas, expressions and priors. `docs/write_config.py` writes this page.
"""
TABLE = "\n## {}\n\n| Option | Default | Meaning |\n|---|---|---|\n"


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
            lines += rows(
                kind, f"{prefix}{name}." + {dict: "<name>.", list: "<entry>."}.get(get_origin(field.annotation), "")
            )
    return lines


def page() -> str:
    everything = [row for row in rows(Config) if not row.startswith("| `model.")]

    def data(names: tuple[str, ...]) -> list[str]:
        return [row for row in everything if re.match(rf"\| `data\.({'|'.join(names)})[.`]", row)]

    sections = {
        "Every family": data(COMMON_OPTIONS) + [row for row in everything if not row.startswith("| `data.")],
        "Data of trials": data(FAMILIES["race"].data_options),
        "Data of ratings": data(FAMILIES["thresholds"].data_options),
    } | {f"The `{name}` family": rows(family.options, "model.") for name, family in FAMILIES.items()}
    sections["A batch file"] = rows(Batch)
    return HEADER + "".join(TABLE.format(title) + "".join(lines) for title, lines in sections.items())


if __name__ == "__main__":
    Path(__file__).with_name("config.md").write_text(page(), "utf-8")
