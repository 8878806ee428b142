import numpy as np
import pandas as pd
import pytest
from support import build

from lnr_jax import InputError
from lnr_jax.data.expressions import evaluate
from lnr_jax.data.formula import parse_formula
from lnr_jax.data.syntax import parse
from lnr_jax.data.table import Table


def names(terms):
    return [":".join(atom.text for atom in term) or "1" for term in terms]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a", ["1", "a"]),
        ("0 + a * b", ["a", "b", "a:b"]),
        ("~ -1 + a:b + b:a + a", ["a", "a:b"]),
        ("a / b - 1", ["a", "a:b"]),
        ("(a + b):c", ["1", "a:c", "b:c"]),
        ("a * b - a:b", ["1", "a", "b"]),
        ("stim.cat + `my column` + class + log(x + 1)", ["1", "stim.cat", "my column", "class", "log(x + 1)"]),
    ],
)
def test_terms(text, expected):
    assert names(parse_formula(text).fixed) == expected


def test_group_terms():
    groups = parse_formula("1 + (a | g / h) + (0 + a + b || g:k)").groups
    assert [(names(g.terms), names([g.by]), g.correlated) for g in groups] == [
        (["1", "a"], ["g"], True),
        (["1", "a"], ["g:h"], True),
        (["a", "b"], ["g:k"], False),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x > 1 and not label == 'NA'", [0, 0, 0]),
        ("label in ['NA', 5]", [1, 1, 0]),
        ("label != '5'", [0, 1, 1]),
        ("missing(x) or flag", [1, 0, 1]),
        ("1 <= x < 2.5", [1, 0, 0]),
        ("flag == False", [0, 1, 1]),
        ("center(x^2)", [-2.625, 2.625, np.nan]),
    ],
)
def test_expressions(text, expected):
    frame = pd.DataFrame({"x": ["1", "2.5", ""], "label": ["5.0", "NA", "b"], "flag": ["TRUE", "FALSE", "false"]})
    np.testing.assert_allclose(evaluate(parse(text), Table.from_frame(frame)), expected)


@pytest.mark.parametrize(
    "code", ["__import__('os').getcwd()", "open('x')", "rt.__class__", "[x for x in rt]", "(lambda: 1)()"]
)
def test_no_option_runs_code(trials, code):
    for options in ({"mu": f"I({code})"}, {"data": {"exclude": [code]}}, {"priors": {"sigma": f"half_normal({code})"}}):
        with pytest.raises(InputError):
            build(trials, **options)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"mu": "1 + conditon"}, "Did you mean 'condition'"),
        ({"mu": "0 + acumulator"}, "Did you mean 'accumulator'"),
        ({"mu": "rt ~ match"}, "only what follows the ~"),
        ({"mu": "1 + accumulator:stimulus"}, "accumulator:stimulus is aliased with Intercept"),
        ({"mu": "0 + accumulator:stimulus + match"}, "match is aliased"),
        ({"mu": "stimulus * kind"}, "kind is aliased"),
        ({"mu": "0 + stimulus:kind"}, "has no data for"),
        ({"mu": "year"}, r"center\(year\)"),
        ({"mu": "log(contrast)"}, r"leaves log\(contrast\) undefined"),
        ({"mu": "match(condition)"}, "never true"),
        ({"mu": "(1 | person) + (match | person)"}, "two group terms"),
        ({"shift": "accumulator"}, "cannot depend on the accumulator"),
        ({"sigma": 1, "priors": {"sigm": "flat"}}, "Did you mean 'sigma'"),
        ({"priors": {"sigma": "normal(1)"}}, r"write normal\(mean, sd\)"),
        ({"priors": {"sigma": "normal(1, -1)"}}, "must be positive"),
        ({"priors": {"sigma": "uniform(-2, -1)"}}, "no mass"),
        ({"shift": "1", "priors": {"shift": "flat"}}, "improper"),
        ({"contaminants": {"density": "normal(0, 1)"}}, "positive times"),
        ({"mu": "condition", "contrasts": {"condition": "treatment(herd)"}}, "Did you mean 'hard'"),
    ],
)
def test_bad_models_are_refused_by_name(trials, model, message):
    trials = trials.assign(kind=trials.stimulus + trials.condition, year=2000 + np.arange(len(trials)) % 5)
    with pytest.raises(InputError, match=message):
        build(trials, **model)
