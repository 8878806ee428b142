"""On a GPU, offline and within ten minutes: correctness against the CPU, throughput, and whole fits beside NumPyro.

    python benchmarks/gpu.py [STEP ...] [--flp FILE] [--out FILE] [--rehearse]

Each step is a process with a time limit, so that one holds the card at a time. What the ten minutes leave undone can be
named in a second call. The exit status is 1 if an answer is wrong or a step of ours is cut off.
--rehearse runs the same steps at small sizes on the CPU; its figures mean nothing.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from common import fit, rows_of, shown

BUDGET = 580  # seconds
RACE_BYTES = 12  # that a float32 trial reads: its time, response and count


def find_gpu(args: argparse.Namespace) -> list[dict]:
    from lnr_jax.devices import current_device, use_device

    with use_device("cpu" if args.rehearse else "gpu"):
        return [{"device": current_device().device_kind}]


def correctness(args: argparse.Namespace) -> Iterator[dict]:
    """The log-likelihood and its gradient, on the card in mixed precision and on the CPU in float64."""
    import jax
    import kernels
    import numpy as np

    for family in kernels.FAMILIES:
        table, found = kernels.make_table(family, 3e3 if args.rehearse else 3e5), []
        for device, dtype in ((jax.devices("cpu")[0], "float64"), (jax.devices()[0], "float32")):
            with jax.default_device(device), kernels.full_precision():
                kernel = kernels.ours(family, table, dtype)[0]
                value, slopes = jax.jit(jax.value_and_grad(kernel.log_likelihood))(kernel.sites, kernel.data)
            found.append((float(value), np.concatenate([np.ravel(x) for x in slopes.values()])))
        (exact, exact_slopes), (value, slopes) = found
        errors = abs(value / exact - 1), float(np.linalg.norm(slopes - exact_slopes) / np.linalg.norm(exact_slopes))
        right = all(error < 1e-4 for error in errors)
        yield {"family": family, "value_error": errors[0], "gradient_error": errors[1], "right": right}


def throughput(args: argparse.Namespace) -> Iterator[dict]:
    """The race's value and gradient in float32, beside the rate at which the card copies."""
    import jax
    import kernels

    block, copy = jax.numpy.ones(2**24 if args.rehearse else 2**29, "float32"), jax.jit(lambda x: x + 1)
    bandwidth = 2 * block.nbytes / kernels.seconds_a_call(lambda: copy(block))
    yield {"copy_gb_a_second": bandwidth / 1e9}
    for observations, counts in {1e4: (1, 4)}.items() if args.rehearse else {66_960: (4, 1024), 2e6: (1, 64)}.items():
        table = kernels.make_table("race", observations)
        with kernels.full_precision():
            exact, kernel = (kernels.ours("race", table, dtype)[0] for dtype in ("float64", "float32"))
            expected = float(jax.jit(exact.log_likelihood)(exact.sites, exact.data))
            for chains in counts:
                seconds, value, _ = kernels.run(kernel, len(table), chains, gradient=True)
                row = {"trials": len(table), "chains": chains, "trials_a_second": chains * len(table) / seconds}
                row["share_of_bandwidth"] = RACE_BYTES * len(table) / seconds / bandwidth
                yield row | {"right": abs(value / expected - 1) < 1e-4}


def _device(args: argparse.Namespace) -> str:
    return f"--set=inference.device={'cpu' if args.rehearse else 'gpu'}"


def _phases(out: Path) -> dict:
    """Where a fit's seconds went, and how long its chains were."""
    record = json.loads((out / "run.json").read_text("utf-8"))
    return record["seconds"] | {name: record["diagnostics"][name] for name in ("chains", "draws", "min_ess_bulk")}


def _ours(args: argparse.Namespace, workload: str) -> list[dict]:
    from time_to_answer import run_ours
    from workloads import write

    data = write(workload, args.work, scale=0.3 if args.rehearse else 1)
    options = _device(args), "--set=inference.vectorise_chains=true"
    out = args.work / f"{workload}-fit"
    return [run_ours(workload, data, out, "auto", 0, None, *options), _phases(out)]


def _peer(args: argparse.Namespace, workload: str) -> Iterator[dict]:
    """Stock NumPyro on the same card, after our fit of the same workload."""
    from time_to_answer import check_agreement, run_peer

    yield run_peer("numpyro", workload, args.work / f"{workload}.csv", args.work, 4 if args.rehearse else 1)
    yield {"largest_z": check_agreement(workload, args.work / f"{workload}-fit", args.work / f"{workload}.numpyro.csv")}


def sweeps(args: argparse.Namespace) -> list[dict]:
    """The AR(1) model's Gibbs iterations, each with its HMC step, over all chains."""
    from workloads import write

    chains, draws, data = (
        *((4, 50) if args.rehearse else (250, 200)),
        write("race-lexical-ar", args.work, scale=0.05 if args.rehearse else 1),
    )
    settings = "method=gibbs", f"chains={chains}", f"draws={draws}", "warmup=50", "vectorise_chains=true"
    options = _device(args), *(f"--set=inference.{x}" for x in settings)
    record, _ = fit("race-lexical-ar", data, out := args.work / "sweeps-fit", *options, allowed=(0, 3))
    rho = rows_of(out / "summary.csv", "rho").iloc[0]
    return [
        {
            "sweeps": chains * draws,
            "seconds": record["seconds"]["sampling"],
            "right": bool(abs(rho.estimate - 0.07) < 5 * rho.sd),
        }
    ]


def flp(args: argparse.Namespace) -> list[dict]:
    if not args.flp:
        return [{"skipped": "no --flp"}]
    fewer = ["--set=data.exclude=[participant > 3]", "--set=inference.draws=50"] * args.rehearse
    record, timing = fit("flp", args.flp, args.work / "flp-fit", _device(args), *fewer, allowed=(0, 3))
    row = {"process_s": timing.seconds, "host_gb": timing.peak_gb, "right": record["converged"] or args.rehearse}
    return [row, _phases(args.work / "flp-fit")]


# By name: the step, and the most seconds that it may take.
STEPS = {
    "device": (find_gpu, 60),
    "correctness": (correctness, 120),
    "throughput": (throughput, 120),
    "race-irt": (lambda args: _ours(args, "race-irt"), 100),
    "race-irt-numpyro": (lambda args: _peer(args, "race-irt"), 120),
    "sweeps": (sweeps, 150),
    "race-lexical": (lambda args: _ours(args, "race-lexical"), 100),
    "flp": (flp, 300),
    "race-lexical-numpyro": (lambda args: _peer(args, "race-lexical"), BUDGET),
}


def run_step(name: str, limit: float, work: Path) -> list[dict]:
    """The rows that it wrote, also when it was cut off or failed."""
    (file := work / "rows.jsonl").write_text("")
    process = subprocess.Popen([sys.executable, __file__, *sys.argv[1:], f"--step={name}", f"--work={work}"])
    try:
        ending = [{"right": False}] if process.wait(limit) else []
    except subprocess.TimeoutExpired:
        for member in [parent := psutil.Process(process.pid), *parent.children(recursive=True)]:
            with suppress(psutil.Error):
                member.kill()
        ending = [{"cut_off_after_s": limit, "right": name.endswith("numpyro")}]
    return [*map(json.loads, file.read_text().splitlines()), *ending]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("steps", nargs="*", default=list(STEPS), help=f"of: {', '.join(STEPS)}")
    parser.add_argument("--flp", type=Path, help="flp.csv.gz, for the fit of two million trials")
    parser.add_argument("--out", type=Path, default=Path("gpu.json"))
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--step", help=argparse.SUPPRESS)
    parser.add_argument("--work", type=Path, help=argparse.SUPPRESS)
    args, deadline, results = parser.parse_args(), time.monotonic() + BUDGET, {}
    if args.step:
        with (args.work / "rows.jsonl").open("a", buffering=1) as file:
            for row in STEPS[args.step][0](args):
                print(json.dumps(row), file=file)
        return
    with tempfile.TemporaryDirectory() as work:
        for name in dict.fromkeys(["device", *args.steps]):
            limit = max(1.0, min(STEPS[name][1], deadline - time.monotonic()))
            results[name] = [shown({"step": name} | row) for row in run_step(name, limit, Path(work))]
            args.out.write_text(json.dumps({"rehearsal": args.rehearse} | results, indent=1))
            if name == "device" and "device" not in results[name][0]:
                raise SystemExit("No GPU was opened; the cause is above. --rehearse runs the steps on the CPU.")
    raise SystemExit(not all(row.get("right", True) for rows in results.values() for row in rows))


if __name__ == "__main__":
    main()
