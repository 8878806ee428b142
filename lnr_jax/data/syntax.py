"""Formulas and expressions as Python syntax trees. They are only ever walked, never run."""

import ast
import re

from lnr_jax.errors import InputError

MAX_LENGTH, MAX_DEPTH = 1000, 230

_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|`[^`]+`|\d(?:_?\d|\.)*(?:[eE][-+]?\d+)?|[^\W\d][\w.]*|\|\||[:^]""")
_KEYWORDS = {"and", "or", "not", "in", "True", "False"}
# These stand-ins have the precedence that R gives the originals.
_OPERATORS = {":": "**", "||": "&"}


def parse(text: str, *, formula: bool = False) -> ast.expr:
    """Names may hold dots, or anything between backticks."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"this is longer than the limit of {MAX_LENGTH} characters.")
    names: list[str] = []

    def translate(match: re.Match[str]) -> str:
        token = match[0]
        if token == "^" or (formula and token in _OPERATORS):
            return _OPERATORS.get(token, "**")
        if token.isdecimal():
            return token.lstrip("0") or "0"
        if token in _KEYWORDS or not (token[0].isalpha() or token[0] in "_`"):
            return token
        names.append(token.strip("`"))
        return f" _{len(names) - 1} "

    try:
        tree = ast.parse(f"({_TOKEN.sub(translate, text)})", mode="eval").body
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = names[int(node.id[1:])]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        hint = " Write only what follows the ~." if "~" in text else ""
        raise InputError(f"cannot read {text!r}: check its brackets and operators.{hint}") from None
    if _depth(tree) > MAX_DEPTH:
        raise InputError(f"this chains more than the limit of {MAX_DEPTH} operations. Put groups of them in brackets.")
    return tree


def _depth(tree: ast.AST) -> int:
    depth, level = 0, [tree]
    while level:
        depth, level = depth + 1, [child for node in level for child in ast.iter_child_nodes(node)]
    return depth


def names_in(tree: ast.expr) -> set[str]:
    """Other than those of functions."""
    functions = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in functions}
