"""On a GPU, offline and within ten minutes: correctness against the CPU, throughput, and whole fits beside NumPyro.

    python benchmarks/gpu.py [--flp FILE] [--out DIR] [--rehearse]

Each step is a process with a time limit, so that one holds the card at a time and none can use up the others' time.
gpu.json is rewritten after each. --rehearse runs the same steps at small sizes on the CPU; its figures mean nothing.
"""

import argparse
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
from common import HERE, fit, shown

BUDGET = 580  # seconds
RACE_BYTES = 12  # that a float32 trial reads: its time, response and count


def find_gpu(args: argparse.Namespace) -> list[dict]:
    from lnr_jax.devices import current_device, use_device

    with use_device("cpu" if args.rehearse else "gpu"):
        return [{"device": current_device().device_kind}]


def correctness(args: argparse.Namespace) -> list[dict]:
    """The log-likelihood and its gradient, on the card in mixed precision and on the CPU in float64."""
    import jax
    import kernels
    import numpy as np

    rows = []
    for family in kernels.FAMILIES:
        table, found = kernels.make_table(family, 3e3 if args.rehearse else 1e5), []
        for device, dtype in ((jax.devices("cpu")[0], "float64"), (jax.devices()[0], "float32")):
            with jax.default_device(device), kernels.full_precision():
                kernel = kernels.ours(family, table, dtype)[0]
                value, slopes = jax.jit(jax.value_and_grad(kernel.log_likelihood))(kernel.sites, kernel.data)
            found.append((float(value), np.concatenate([np.ravel(x) for x in slopes.values()])))
        (exact, exact_slopes), (value, slopes) = found
        errors = abs(value / exact - 1), float(np.linalg.norm(slopes - exact_slopes) / np.linalg.norm(exact_slopes))
        rows.append(
            {"family": family, "value_error": errors[0], "gradient_error": errors[1], "right": max(errors) < 1e-4}
        )
    return rows


def throughput(args: argparse.Namespace) -> list[dict]:
    """The race's value and gradient in float32, beside the rate at which the card copies."""
    import jax
    import kernels

    block, copy = jax.numpy.ones(2**24 if args.rehearse else 2**29, "float32"), jax.jit(lambda x: x + 1)
    bandwidth = 2 * block.nbytes / kernels.seconds_a_call(lambda: copy(block))
    rows = [{"device": jax.devices()[0].device_kind, "copy_gb_a_second": bandwidth / 1e9}]
    for observations, counts in {1e4: (1, 4)}.items() if args.rehearse else {66_960: (4, 1024), 4e6: (1, 64)}.items():
        with kernels.full_precision():
            kernel = kernels.ours("race", table := kernels.make_table("race", observations), "float32")[0]
            runs = {chains: kernels.run(kernel, len(table), chains, gradient=True) for chains in counts}
        for chains, (seconds, value, _) in runs.items():
            row = {"trials": len(table), "chains": chains, "trials_a_second": chains * len(table) / seconds}
            row["share_of_bandwidth"] = RACE_BYTES * len(table) / seconds / bandwidth
            rows.append(row | {"right": abs(value / runs[counts[0]][1] - 1) < 1e-5})
    return rows


def _device(args: argparse.Namespace) -> str:
    return f"--set=inference.device={'cpu' if args.rehearse else 'gpu'}"


def _ours(args: argparse.Namespace, workload: str) -> list[dict]:
    from time_to_answer import run_ours
    from workloads import write

    data = write(workload, args.out, scale=0.1 if args.rehearse else 1)
    options = _device(args), "--set=inference.vectorise_chains=true"
    return [run_ours(workload, data, args.out / f"{workload}-fit", "auto", 0, None, *options)]


def _peer(args: argparse.Namespace, workload: str) -> list[dict]:
    """Stock NumPyro on the same card. If it is cut off, its time limit is a lower bound on its time."""
    from time_to_answer import largest_disagreement, run_peer

    row = run_peer("numpyro", workload, args.out / f"{workload}.csv", args.out, 4 if args.rehearse else 1)
    z = largest_disagreement(workload, args.out / f"{workload}-fit", args.out / f"{workload}.numpyro.csv")
    return [row | {"largest_z": z}]


def sweeps(args: argparse.Namespace) -> list[dict]:
    """The AR(1) model's Gibbs iterations, each with its HMC step, over all chains."""
    from workloads import write

    chains, draws, data = (
        *((4, 50) if args.rehearse else (250, 200)),
        write("race-lexical-ar", args.out, scale=0.05 if args.rehearse else 1),
    )
    settings = "method=gibbs", f"chains={chains}", f"draws={draws}", "warmup=50", "vectorise_chains=true"
    options = _device(args), *(f"--set=inference.{x}" for x in settings)
    record, _ = fit("race-lexical-ar", data, out := args.out / "sweeps-fit", *options, allowed=(0, 3))
    rho = pd.read_csv(out / "summary.csv", index_col=0).loc["rho"]
    return [
        {
            "sweeps": chains * draws,
            "seconds": record["seconds"]["sampling"],
            "right": bool(abs(rho.estimate - 0.07) < 5 * rho.sd),
        }
    ]


def flp(args: argparse.Namespace) -> list[dict]:
    if not args.flp:
        return []
    fewer = ["--set=data.exclude=[participant > 3]", "--set=inference.draws=50"] * args.rehearse
    record, timing = fit("flp", args.flp, args.out / "flp-fit", _device(args), *fewer, allowed=(0, 3))
    return [{"process_s": timing.seconds, "converged": record["converged"], "host_gb": timing.peak_gb}]


# By name: the step, and the most seconds that it may take.
STEPS = {
    "device": (find_gpu, 30),
    "correctness": (correctness, 70),
    "throughput": (throughput, 70),
    "race-irt": (lambda args: _ours(args, "race-irt"), 50),
    "race-irt, NumPyro": (lambda args: _peer(args, "race-irt"), 90),
    "sweeps": (sweeps, 100),
    "flp": (flp, 180),
    "race-lexical": (lambda args: _ours(args, "race-lexical"), 50),
    "race-lexical, NumPyro": (lambda args: _peer(args, "race-lexical"), 300),
}


def run_step(name: str, limit: float) -> list[dict]:
    process = subprocess.Popen([sys.executable, __file__, *sys.argv[1:], "--step", name], stdout=subprocess.PIPE)
    try:
        output = process.communicate(timeout=limit)[0]
    except subprocess.TimeoutExpired:
        for member in [parent := psutil.Process(process.pid), *parent.children(recursive=True)]:
            with suppress(psutil.Error):
                member.kill()
        return [{"cut_off_after_s": limit}]
    return json.loads(output.splitlines()[-1]) if process.returncode == 0 else [{"right": False}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--flp", type=Path, help="flp.csv.gz, for the fit of two million trials")
    parser.add_argument("--out", type=Path, default=HERE / "out/gpu")
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--step", help=argparse.SUPPRESS)
    args, deadline, results = parser.parse_args(), time.monotonic() + BUDGET, {}
    if args.step:
        print(json.dumps(STEPS[args.step][0](args)))
        return
    args.out.mkdir(parents=True, exist_ok=True)
    for name, (_, most) in STEPS.items():
        limit = max(1.0, min(most, deadline - time.monotonic()))
        results[name] = [shown({"step": name} | row) for row in run_step(name, limit)]
        (args.out / "gpu.json").write_text(json.dumps({"rehearsal": args.rehearse} | results, indent=1))
        if name == "device" and "device" not in results[name][0]:
            raise SystemExit("There is no GPU here. --rehearse runs the steps on the CPU.")
    raise SystemExit(not all(row.get("right", True) for rows in results.values() for row in rows))


if __name__ == "__main__":
    main()
