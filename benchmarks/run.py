"""Time lnr_jax and its peers in one run, and write results.json, results.md and results.png.

    benchmarks/install_peers.sh
    python benchmarks/run.py [SECTION ...] [--fastest-peers] [--out DIR]

A section replaces its own earlier results in that folder. A wrong answer ends the run.
"""

import argparse
import json
import platform
import time
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path

import features
import marginal_ml
import pandas as pd
import scaling
import stan_gradient
import time_to_answer
from common import HERE, script
from matplotlib.figure import Figure

from lnr_jax.machine import cores

_FASTEST = {"race-irt": "numpyro", "race-lexical": "numpyro", "ltrm": "numpyro", "mc-ltrm": "jags", "stm": "numpyro"}


def answers(args: argparse.Namespace) -> Iterable[dict]:
    if not args.fastest_peers:
        return time_to_answer.measure(args.out, time_to_answer.WORKLOADS, repeats=args.repeats)
    each = (time_to_answer.measure(args.out, [name], [peer], repeats=args.repeats) for name, peer in _FASTEST.items())
    return (row for rows in each for row in rows)


SECTIONS: dict[str, Callable[[argparse.Namespace], Iterable[dict]]] = {
    "start-up": lambda _: scaling.start_up(),
    "kernels": lambda _: script("kernels.py"),
    "stan-gradient": lambda args: stan_gradient.measure(args.out),
    "answers": answers,
    "marginal-ml": lambda args: marginal_ml.measure(args.out),
    "scaling": lambda _: scaling.growth(),
    "features": lambda _: features.measure(),
}


def markdown(rows: list[dict]) -> str:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    lines = [columns, ["---"] * len(columns), *([row.get(name) for name in columns] for row in rows)]
    return "".join(f"| {' | '.join('' if x is None else str(x) for x in line)} |\n" for line in lines)


def plot(sections: dict[str, list[dict]]) -> Figure:
    figure = Figure((13, 7.5), layout="constrained")
    axes = figure.subplot_mosaic([["race", "consensus", "thresholds"], ["answers"] * 3])
    kernels = [x for x in sections.get("kernels", []) if x["work"] == "value and gradient" and x["chains"] == 1]
    kernels.sort(key=lambda row: row["observations"])
    for (family, precision), own in pd.DataFrame(kernels).groupby(["family", "precision"]) if kernels else []:
        ax, colour = axes[family], "C0" if precision == "float32" else "C1"
        ax.loglog(own.observations, own.ns, "o-", color=colour, label=f"lnr_jax, {precision}")
        ax.loglog(own.observations, own.peer_ns, "o:", color=colour, mfc="white", label=f"stock JAX, {precision}")
        ax.set(title=f"{family}: value and gradient", xlabel="observations", ylabel="ns an observation")
        ax.legend(fontsize=8)
    rows, ax = sections.get("answers", [])[::-1], axes["answers"]
    colours = ["C0" if row["engine"].startswith("lnr_jax") else "0.6" for row in rows]
    bars = ax.barh(
        [f"{x['workload']}, {x['engine']}" for x in rows], [x["time_to_answer_s"] for x in rows], color=colours
    )
    ax.bar_label(bars, fmt="{:,.0f} s", padding=3)
    ax.set(xscale="log", xlim=(1, None), xlabel="time to an answer from an empty cache, s")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), help=f"of: {', '.join(SECTIONS)}")
    parser.add_argument("--fastest-peers", action="store_true", help="each workload beside its fastest peer only")
    parser.add_argument("--repeats", type=int, default=3, help="our runs for a time to an answer")
    parser.add_argument("--out", type=Path, default=HERE / "out/run")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    results = json.loads(file.read_text()) if (file := args.out / "results.json").exists() else {}
    for name, measure in {name: SECTIONS[name] for name in args.sections}.items():
        machine = f"{cores()} {platform.machine()} cores, Python {platform.python_version()}, jax {version('jax')}"
        results[name] = {"machine": machine, "date": time.strftime("%Y-%m-%d"), "rows": list(measure(args))}
        file.write_text(json.dumps(results, indent=1))
        tables = (f"## {title}\n\n{x['machine']}, {x['date']}\n\n{markdown(x['rows'])}" for title, x in results.items())
        (args.out / "results.md").write_text("\n".join(tables))
        plot({title: x["rows"] for title, x in results.items()}).savefig(args.out / "results.png", dpi=110)
    print(f"Results are in {args.out}")


if __name__ == "__main__":
    main()
