"""Telling whether two fits have the same inputs."""

import hashlib
import json

from lnr_jax.run.config import Config


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


def fingerprint(config: Config, data_hash: str) -> str:
    """Hash the options that were given, which cannot change later, so that a finished batch outlasts an upgrade."""
    passed_over = {"file", "checkpoint_seconds", "family"}
    sections = (
        x.model_dump(exclude_unset=True, exclude=passed_over) for x in (config.data, config.model, config.inference)
    )
    return digest(config.model.family, *sections, config.report, data_hash)
