"""Arithmetic and conditions over a table's columns, from a fixed list of operations."""

import ast
import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any, cast

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from lnr_jax.data.labels import label, option_label
from lnr_jax.data.options import Data
from lnr_jax.data.syntax import parse
from lnr_jax.data.table import Table
from lnr_jax.data.weights import apply_weights
from lnr_jax.data.wide import add_key
from lnr_jax.errors import InputError, blame, nearest

_ARITHMETIC: dict[type, Callable] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.Pow: operator.pow, ast.Mod: operator.mod, ast.USub: operator.neg, ast.UAdd: operator.pos,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
_FUNCTIONS: dict[str, Callable] = {
    "log": np.log, "log10": np.log10, "exp": np.exp, "sqrt": np.sqrt, "abs": np.abs, "finite": np.isfinite,
    "I": lambda x: x,
}  # fmt: skip


def evaluate(node: ast.expr, table: Table, *, strict: bool = False) -> Float[np.ndarray, " rows"]:
    """Return one number a row: 1 or 0 for a condition, and NaN where a cell is not a number.

    A comparison with a missing value is false, or with `strict` NaN, so that it cannot pass for a real 0.
    """
    with np.errstate(all="ignore"):
        values = np.broadcast_to(np.asarray(_value(node, table), float), len(table))
    return np.where(_missing_input(node, table), np.nan, values) if strict else values


def _missing_input(node: ast.AST, table: Table) -> Any:
    match node:
        case ast.Name(name) if table.find(name):
            return np.isnan(table.numbers_or_nan(name)) if table.holds_numbers(name) else table.blank(name)
        case ast.Call(ast.Name(function), arguments):
            parts: Any = [] if function in ("missing", "finite") else arguments
        case _:
            parts = ast.iter_child_nodes(node)
    return reduce(np.logical_or, (_missing_input(part, table) for part in parts), np.False_)


def constant(node: ast.expr) -> float:
    """A number, or arithmetic on numbers such as sqrt(5)."""
    with suppress(InputError):
        if np.isfinite(value := evaluate(node, Table(pd.DataFrame(index=[0]), "", ""))[0]):
            return float(value)
    raise InputError(f"{ast.unparse(node)!r} is not a finite number.")


def _value(node: ast.expr, table: Table) -> Any:
    match node:
        case ast.Constant(int() | float() as number):
            return np.float64(str(number + 0))  # by way of text, an integer that is too large becomes inf
        case ast.Name("inf") if not table.find("inf"):
            return np.inf
        case ast.Name(name):
            values = table.numbers_or_nan(name)
            if np.isnan(values).all() and not table.blank(name).all():
                table.numbers(name)
            return values
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            return _ARITHMETIC[type(op)](evaluate(left, table), evaluate(right, table))
        case ast.UnaryOp(ast.Not(), operand):
            return ~holds(operand, table)
        case ast.UnaryOp(sign, operand) if type(sign) in _ARITHMETIC:
            return _ARITHMETIC[type(sign)](evaluate(operand, table))
        case ast.BoolOp(both, parts):
            return reduce(
                np.logical_and if isinstance(both, ast.And) else np.logical_or, (holds(p, table) for p in parts)
            )
        case ast.Compare(first, ops, others):
            pairs = zip([first, *others], ops, others, strict=False)
            return reduce(np.logical_and, (_compare(*pair, table) for pair in pairs))
        case ast.Call(ast.Name("missing"), [ast.Name(name)], []):
            return table.blank(name)
        case ast.Call(ast.Name("center" | "scale" as function), [argument], []):
            values = evaluate(argument, table)
            mean, sd = table.moments.of(ast.unparse(argument), values)
            return (values - mean) / (sd if function == "scale" else 1)
        case ast.Call(ast.Name(function), [argument], []) if function in _FUNCTIONS:
            return _FUNCTIONS[function](evaluate(argument, table))
        case ast.Call(ast.Name(function)) if function not in (known := [*_FUNCTIONS, "center", "scale", "missing"]):
            raise InputError(f"there is no function {function!r}. {nearest(function, known)}")
    raise InputError(
        f"{ast.unparse(node)!r} is not allowed here. Use columns, numbers, arithmetic, comparisons, and, or, not."
    )


def holds(node: ast.expr, table: Table) -> Bool[np.ndarray, " rows"]:
    values = evaluate(node, table)
    if not np.isin(values, (0, 1)).all():
        raise InputError(f"{ast.unparse(node)!r} is not true or false on every row. Compare it with a value.")
    return values == 1


def _labels(node: ast.expr, table: Table) -> tuple[Any, list[str]]:
    """A column or a quoted text, as codes into labels."""
    if isinstance(node, ast.Name):
        codes, labels = table.texts(node.id, option_label)
        return codes, [table.fold(text) for text in labels]
    return 0, [table.fold(option_label(cast(ast.Constant, node).value))]


def _equal(left: ast.expr, right: ast.expr, table: Table) -> Any:
    sides = left, right
    columns = [side.id for side in sides if isinstance(side, ast.Name)]
    texts = [side for side in sides if isinstance(side, ast.Constant) and isinstance(side.value, str)]
    complete = (table.holds_numbers(name) and not np.isnan(table.numbers_or_nan(name)).any() for name in columns)
    if len(columns) + len(texts) < 2 or (not texts and any(complete) and all(map(table.holds_numbers, columns))):
        return evaluate(left, table) == evaluate(right, table)
    (first, first_labels), (second, second_labels) = (_labels(side, table) for side in sides)
    return pd.Index(second_labels).get_indexer(first_labels)[first] == second


def _compare(left: ast.expr, op: ast.cmpop, right: ast.expr, table: Table) -> Any:
    if isinstance(op, ast.NotEq | ast.NotIn):
        return np.logical_not(_compare(left, ast.Eq() if isinstance(op, ast.NotEq) else ast.In(), right, table))
    if isinstance(op, ast.In) and isinstance(right, ast.List | ast.Tuple):
        return reduce(np.logical_or, (_compare(left, ast.Eq(), item, table) for item in right.elts), np.False_)
    if isinstance(op, ast.Eq):
        return _equal(left, right, table)
    if type(op) not in _ARITHMETIC:
        raise InputError("'in' needs a list after it, such as [1, 2].")
    return _ARITHMETIC[type(op)](evaluate(left, table), evaluate(right, table))


def exclude(table: Table, options: Data) -> None:
    for column, wanted in options.only.items():
        with blame("data", "only", column):
            if not (kept := table.positions(column, [label(wanted)], label) == 0).any():
                raise InputError(f"no row has {wanted!r}. {nearest(wanted, table.texts(column)[1])}")
            table.leave_out(~kept, reason := f"{column} is not {wanted}")
            table.others.add(reason)
    for position, condition in enumerate(options.exclude):
        with blame("data", "exclude", position):
            own = replace(table, moments=table.moments.apart(condition))
            table.leave_out(holds(parse(condition), own), condition)
    if not len(table):
        raise InputError(f"{table.source} has no rows{' left after data.exclude' if options.exclude else ''}.")


def exclude_and_derive(table: Table, options: Data) -> None:
    exclude(table, options)
    if options.key:
        add_key(table, options)
    if options.weights and options.weights not in options.derive:
        apply_weights(table, options)  # first, so that center() counts people
    table.uses.clear()
    for name, expression in options.derive.items():
        with blame("data", "derive", name):
            if name in table.frame:
                raise InputError(f"{table.source} already has a column {name!r}. Choose another name.")
            table.frame = table.frame.assign(**{name: evaluate(parse(expression), table, strict=True)})
            table.added.append(name)
            table.inputs[name], table.uses = table.uses, {}
    if options.weights in options.derive:
        apply_weights(table, options)
    table.uses |= {str(table.find(column)): "labels" for column in options.only}  # a stored fit applies it again
