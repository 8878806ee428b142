# For NVIDIA GPUs:  docker build -t lnr-jax .
# For CPUs:         docker build -t lnr-jax --build-arg DEVICE=cpu .
FROM python:3.14-slim-bookworm AS build
ARG DEVICE=cuda
WORKDIR /source
COPY requirements.lock requirements-cuda.lock pyproject.toml README.md LICENSE ./
COPY configs configs
COPY lnr_jax lnr_jax
# The locks are constraints, so that the tools for development stay out. The CUDA libraries come as wheels.
RUN case "$DEVICE" in cuda) package='.[cuda]' ;; cpu) package=. ;; *) echo 'DEVICE is cuda or cpu.' >&2; exit 1 ;; esac \
    && python -m venv /opt/lnr-jax \
    && /opt/lnr-jax/bin/pip install --no-cache-dir --constraint requirements.lock --constraint requirements-cuda.lock "$package"

FROM python:3.14-slim-bookworm
COPY --from=build /opt/lnr-jax /opt/lnr-jax
RUN useradd --uid 1000 --create-home researcher && install --directory --owner researcher /study \
    && install --directory --mode 1777 /tmp/cache
# The caches are where any --user can write.
ENV PATH=/opt/lnr-jax/bin:$PATH XDG_CACHE_HOME=/tmp/cache MPLCONFIGDIR=/tmp/cache/matplotlib
USER 1000
WORKDIR /study
ENTRYPOINT ["lnr-jax"]
CMD ["--help"]
