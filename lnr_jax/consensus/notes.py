"""What a consensus model's own part of a record says in words."""

from collections.abc import Callable
from typing import Any


def _check_note(run: dict[str, Any], name: str, title: str, detail: Callable[[dict], str], advice: str) -> str:
    check = run["checks"][name]
    if check["passed"] is None:
        return f"The {title} cannot be assessed: {check['reason']}."
    text = f"The {title} {'passes' if check['passed'] else 'FAILS'}, with p = {check['p']:.3f} ({detail(check)})."
    return text if check["passed"] else f"{text} {advice}"


def culture_note(run: dict[str, Any]) -> str:
    def detail(check: dict) -> str:
        return "{correlation} correlations of {informants} of the {of} informants; worst eigenvalue {z:+.1f} sd".format(
            **check
        )

    advice = "The informants agree in more ways than the model has; try more cultures."
    return _check_note(run, "cultures", "culture check", detail, advice)


def difficulty_note(run: dict[str, Any]) -> str:
    def detail(check: dict) -> str:
        each = zip(check["cultures"], check["vdi"], check["percentile"], strict=True)
        return "variance dispersion index " + "; ".join(
            f"{index:.6g} at percentile {percentile:.0f}" + f" in culture {v}" * (run["cultures"] > 1)
            for v, index, percentile in each
        )

    return _check_note(run, "difficulty", "item difficulty check", detail, difficulty_advice(run))


def difficulty_advice(run: dict[str, Any]) -> str:
    return (
        "Try model.difficulty set to free." if run.get("difficulty") == "fixed" else "Try another number of cultures."
    )


def choice_note(run: dict[str, Any]) -> str:
    if "candidates" not in run:
        return ""
    chosen = f"{run['cultures']} culture{'s' * (run['cultures'] > 1)}, with difficulty {run['difficulty']}"
    if not run["recommended"]:
        return f"No candidate is adequate, so none is recommended. These results are for {chosen}, by DIC."
    text = f"Recommended, and reported here: {chosen}."
    if run["checks"]["cultures"]["passed"] is None:
        text += " Without the culture check, DIC chose it."
    return text
