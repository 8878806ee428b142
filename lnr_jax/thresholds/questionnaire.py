"""A table as the answers, traits and covariates that a threshold model reads."""

from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from lnr_jax.data.covariates import Design, PersonVariables
from lnr_jax.data.formula import columns_of
from lnr_jax.data.labels import Factor
from lnr_jax.data.options import Data
from lnr_jax.data.ratings import item_names, matching, other_uses, read_ratings, refuse_unknown
from lnr_jax.data.table import Table
from lnr_jax.data.tiles import combine
from lnr_jax.errors import InputError, blame, listing
from lnr_jax.numerics.categories import MISSING
from lnr_jax.thresholds.density import midpoint_weights
from lnr_jax.thresholds.likelihood import Likelihood, People
from lnr_jax.thresholds.options import Thresholds
from lnr_jax.thresholds.spread import default_trait_sd

MAX_TRAITS = 12
MAX_CELLS = 200_000_000  # people times items
_KEYS = {"trait": ("trait",), "trait_sd": ("trait_sd",), "style": ("style",), "dif": ("dif", "by")}


def formulas_of(model: Thresholds) -> dict[str, str]:
    model = model.with_defaults()
    given = {"dif": model.dif and model.dif.by, "trait": model.trait, "style": model.style, "trait_sd": model.trait_sd}
    return {name: text or "1" for name, text in given.items()}


def covariate_columns(model: Thresholds) -> set[str]:
    columns: set[str] = set()
    for name, text in formulas_of(model).items():
        with blame("model", *_KEYS[name]):
            columns |= columns_of(text)
    return columns


class Questionnaire:
    def __init__(self, table: Table, data: Data, model: Thresholds, levels: dict[str, list[str]] | None = None) -> None:
        """`levels` are those of an earlier fit's covariates, if these are new people for it."""
        self.table, self.options = table, model.with_defaults()
        table.respell(covariates := sorted(covariate_columns(model)))
        for column in covariates:
            refuse_unknown(table, data, column)
        members: dict[str, list[str]] = {}
        for name, patterns in model.traits.items():
            with blame("model", "traits", name):
                members[name] = matching(patterns, item_names(table, data), other_uses(table, data, covariates))
        wanted = [item for items in members.values() for item in items]
        self.ratings = ratings = read_ratings(table, data, wanted, covariates)
        self.items, self.traits = ratings.items, list(members)
        sets = [set(items) for items in members.values()]
        self.trait_of = np.array([_trait_of(item, sets) for item in self.items])
        if len(members) > MAX_TRAITS:
            raise InputError(f"the limit is {MAX_TRAITS} traits.", ("model", "traits"))
        self.response = self._matrix()
        self.answers = (self.response != MISSING).sum(0)
        self.exists = np.arange(ratings.categories.max())[:, None] < ratings.categories  # by category and item

        person = Factor(ratings.person_column or "person", ratings.row_person, *[list(ratings.people)] * 2)
        self.variables = PersonVariables(
            table, person, data.factors, model.contrasts, levels=dict(levels or {}), fitted=levels is not None
        )
        self.designs: dict[str, Design] = {}
        for name, text in formulas_of(model).items():
            self._add_design(name, text)
        if model.trait_sd is None:
            text = default_trait_sd(formulas_of(model).values(), self.variables, ratings.row_person)
            self.options = self.options.model_copy(update={"trait_sd": text})
            self._add_design("trait_sd", text)
        with blame("model", "dif", "items"):
            biased = set(matching(model.dif.items, self.items)) if model.dif and "dif" in self.designs else set()
        self.in_dif = np.array([item in biased for item in self.items])

    def _add_design(self, name: str, formula: str) -> None:
        with blame("model", *_KEYS[name]):
            if design := self.variables.design(formula, self.ratings.row_person):
                self.designs[name] = design

    def _matrix(self) -> Int[np.ndarray, "items people"]:
        ratings = self.ratings
        if len(self.items) * len(ratings.people) > MAX_CELLS:
            raise InputError(f"there are more than {MAX_CELLS:,} cells of people by items.")
        response = np.full((len(self.items), len(ratings.people)), MISSING, np.int8)
        response[ratings.item, ratings.person] = ratings.code
        if (response != MISSING).sum() < len(ratings.code):
            cell = np.bincount(ratings.item * len(ratings.people) + ratings.person).argmax()
            item, person = divmod(cell, len(ratings.people))
            raise InputError(
                f"{self.table.source}: person {ratings.people[person]!r} answers item {self.items[item]!r} more than "
                "once. This model takes one answer: choose it by its occasion, not by its value, with data.exclude."
            )
        return response

    @cached_property
    def chosen(self) -> Int[np.ndarray, "categories items"]:
        return np.stack([np.bincount(row + 1, minlength=len(self.exists) + 1)[1:] for row in self.response], 1)

    @cached_property
    def weights(self) -> Float[np.ndarray, "thresholds items"]:
        """The weights that average an item's thresholds to its midpoint."""
        return midpoint_weights(self.exists[1:].T, self.options.constraint).T

    def likelihood(self, possible: Bool[np.ndarray, "categories items"]) -> Likelihood:
        options = self.options
        return Likelihood(options.variant, options.logit, (*self.trait_of.tolist(),), (*map(tuple, possible.tolist()),))

    def people(self, index: Any = slice(None), dtype: str = "float64") -> People:
        matrices = {name: design.matrix[:, index].astype(dtype) for name, design in self.designs.items()}
        return People(self.response[:, index], *map(matrices.get, People._fields[1:]))

    def patterns(self) -> tuple[Int[np.ndarray, " patterns"], Int[np.ndarray, " people"]]:
        """A person for each distinct set of answers and covariates, and each person's; whatever the rows' order."""
        per_word = int(62 / np.log2(base := len(self.exists) + 1))
        words = [
            base ** np.arange(len(part)) @ (part + 1)
            for part in np.split(self.response, range(per_word, len(self.items), per_word))
        ]
        pattern = combine([*words, *(row for design in self.designs.values() for row in design.matrix)])
        first = np.empty(pattern.max() + 1, int)
        first[pattern] = np.arange(len(pattern))
        return first, pattern

    def audit(self) -> list[str]:
        items = np.array(self.items)
        return [
            *self.ratings.audit,
            *(f"Trait {name}: {listing(items[self.trait_of == t])}" for t, name in enumerate(self.traits)),
            *self.variables.audit(),
            *([f"The trait's sd depends on: {self.options.trait_sd}"] if "trait_sd" in self.designs else []),
        ]


def _trait_of(item: str, members: list[set[str]]) -> int:
    found = [t for t, items in enumerate(members) if item in items] if members else [0]
    if len(found) != 1:
        raise InputError(f"item {item!r} is in {len(found)} traits, and must be in one.", ("model", "traits"))
    return found[0]
