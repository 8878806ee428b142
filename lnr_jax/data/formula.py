"""Model formulas in the notation of lme4 and brms, expanded into terms."""

import ast
from dataclasses import dataclass
from typing import NamedTuple

from lnr_jax.data.syntax import names_in, parse
from lnr_jax.errors import InputError

MAX_TERMS = 200


class Atom(NamedTuple):
    """A column's name or a function call."""

    text: str
    node: ast.expr


Term = tuple[Atom, ...]  # an interaction; the empty one is the intercept


class Group(NamedTuple):
    terms: list[Term]
    by: Term
    correlated: bool


@dataclass(frozen=True)
class Formula:
    fixed: list[Term]
    groups: list[Group]


def parse_formula(text: str) -> Formula:
    return _expand(parse(text.strip().removeprefix("~"), formula=True))


def _texts(term: Term) -> frozenset[str]:
    return frozenset(atom.text for atom in term)


def _summands(node: ast.expr) -> list[tuple[bool, ast.expr]]:
    """The parts of a sum, each with whether it is added."""
    match node:
        case ast.BinOp(left, ast.Add(), right):
            return _summands(left) + _summands(right)
        case ast.BinOp(left, ast.Sub(), right):
            return [*_summands(left), (False, right)]
        case ast.UnaryOp(ast.USub(), operand):
            return [(False, operand)]
    return [(True, node)]


def _expand(node: ast.expr) -> Formula:
    terms: list[Term] = [()]
    groups = []
    for added, part in _summands(node):
        match part:
            case ast.Constant(0 | 1 as number):
                terms = _combine(terms, [()], added == bool(number))
            case ast.BinOp(left, ast.BitOr() | ast.BitAnd() as bar, right) if added:
                inner = _expand(left)
                if inner.groups or not inner.fixed:
                    raise InputError("a group term needs plain terms before its bar, as in (1 + match | person).")
                groups += [Group(inner.fixed, by, isinstance(bar, ast.BitOr)) for by in _terms(right)]
            case _:
                terms = _combine(terms, _terms(part), added)
    ordered: list[Term] = []
    for term in terms:  # as written, but a term comes before any that contains it
        ordered.insert(next((i for i, t in enumerate(ordered) if _texts(term) < _texts(t)), len(ordered)), term)
    return Formula(ordered, groups)


def _combine(terms: list[Term], others: list[Term], added: bool = True) -> list[Term]:
    by_texts = {_texts(term): term for term in terms}
    for term in others:
        if added:
            by_texts.setdefault(_texts(term), term)
        else:
            by_texts.pop(_texts(term), None)
    if len(by_texts) > MAX_TERMS:
        raise InputError(f"the formula expands to more than {MAX_TERMS} terms.")
    return list(by_texts.values())


def _cross(left: list[Term], right: list[Term]) -> list[Term]:
    return _combine([], [tuple({atom.text: atom for atom in a + b}.values()) for b in right for a in left])


def _terms(node: ast.expr) -> list[Term]:
    match node:
        case ast.Name() | ast.Call():
            return [(Atom(ast.unparse(node), node),)]
        case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
            return _combine(_terms(left), _terms(right), isinstance(sign, ast.Add))
        case ast.BinOp(left, ast.Pow(), right):
            return _cross(_terms(left), _terms(right))
        case ast.BinOp(left, ast.Mult(), right):
            first, second = _terms(left), _terms(right)
            return _combine(first, second + _cross(first, second))
        case ast.BinOp(left, ast.Div(), right):
            outer = _terms(left)
            return _combine(outer, _cross([sum(outer, ())], _terms(right)))
    raise InputError(
        f"{ast.unparse(node)!r} is not a term. Put arithmetic inside I(), and each group term in its own brackets."
    )


def columns_of(text: str) -> set[str]:
    """The names in a formula, other than those of functions."""
    formula = parse_formula(text)
    terms = [*formula.fixed, *(term for group in formula.groups for term in (*group.terms, group.by))]
    return {name for term in terms for atom in term for name in names_in(atom.node)}
