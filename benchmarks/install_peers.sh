#!/usr/bin/env bash
# Installs Stan, JAGS and mirt from conda-forge into benchmarks/out/peers, or into $PEERS, where the benchmarks look.
# Needs micromamba, and the Python that has lnr_jax first on the path.
set -euo pipefail
micromamba create --yes --prefix "${PEERS:-$(dirname "$0")/out/peers}" --channel conda-forge \
    cmdstan jags r-base r-mirt r-rjags r-jsonlite
python -m pip install 'cmdstanpy>=2'
