"""Running a one-chain kernel for many chains: a thread a core, or one batch on a GPU."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from lnr_jax.inference.cohort import current_cohort
from lnr_jax.inference.mesh import Mesh
from lnr_jax.inference.options import Inference
from lnr_jax.inference.runtime import Runtime, vectorised
from lnr_jax.numerics.arrow import Values

Positions = Float[np.ndarray, "chain draw size"]


class Stats(NamedTuple):
    """What a kernel says of each transition, named as ArviZ expects."""

    acceptance_rate: Float[Values, "*draws"]
    diverging: Bool[Values, "*draws"]
    n_steps: Int[Values, "*draws"]
    step_size: Float[Values, "*draws"]
    energy: Float[Values, "*draws"]
    lp: Float[Values, "*draws"]


def _stack(trees: Sequence[Any], join: Callable = np.stack) -> Any:
    return jax.tree.map(lambda *leaves: join(leaves), *trees)


def concatenate_draws(histories: Sequence[Any]) -> Any:
    return _stack(histories, lambda leaves: np.concatenate(leaves, 1))


def _across_devices(mesh: Mesh, kernel: Callable, states: Any, *rest: Any) -> Any:
    return mesh.by_chain(kernel(mesh.by_chain(states), *rest))


def _across_fits(kernel: Callable, members: list[tuple]) -> list[Any]:
    results = jax.vmap(kernel)(*_stack(members, jnp.stack))
    return [jax.tree.map(lambda leaf, i=i: leaf[i], results) for i in range(len(members))]


class Chains:
    """`kernel(state, plan, *common)` returns the next state and a history whose first axis is iterations."""

    def __init__(
        self, runtime: Runtime, options: Inference, kernel: Callable, *example: Any, plan_axes: Any = 0,
        kept: tuple[dict, str] | None = None,
    ) -> None:  # fmt: skip
        """`kept` is where, and under what name, to look for the compiled kernel and to leave it."""
        self._runtime, self._plan_axes = runtime, plan_axes
        cohort = None if runtime.mesh else current_cohort()
        self._vectorised = bool(runtime.mesh or cohort) or vectorised(options)
        state, plan, *common = example
        if self._vectorised:
            kernel = jax.vmap(kernel, (0, plan_axes, *[None] * len(common)))
            state, plan = _stack([state] * options.chains), self._batch([plan] * options.chains)
        kernels, name = kept or ({}, "")
        example = state, plan, *common
        if runtime.mesh:
            kernel = partial(_across_devices, runtime.mesh, kernel)
        elif cohort:
            kernel, example = partial(_across_fits, kernel), ([example] * cohort.size,)
        if (key := (name, self._vectorised and options.chains, cohort and cohort.size)) not in kernels:
            kernels[key] = runtime.compile(kernel, *example)
        self._kernel = compiled = kernels[key]
        if cohort:

            def run_all(members: list[tuple]) -> list[Any]:
                return compiled(members + members[:1] * (cohort.size - len(members)))[: len(members)]

            self._kernel = lambda *arguments: cohort.meet(compiled, run_all, arguments)

    def _batch(self, plans: list[Any]) -> Any:
        """What all chains share stays unbatched, which keeps them in lock step."""

        def gather(axis: int | None, *leaves: Any) -> Any:
            return leaves[0] if axis is None else _stack(list(leaves))

        return jax.tree.map(gather, self._plan_axes, *plans, is_leaf=lambda axis: axis is None)

    def advance(
        self, states: Sequence[Any], plans: list[list[Any]], *common: Any, keep: Callable = lambda history: history
    ) -> tuple[list[Any], Any]:
        """Take each chain through its list of plans. The history kept has the axes (chain, iteration, ...)."""

        def follow(job: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
            state, histories = job[0], []
            for plan in job[1]:
                if self._runtime.stopped:
                    break
                state, history = self._kernel(state, plan, *common)
                histories.append(jax.tree.map(np.asarray, keep(history)))
            return state, histories

        if self._vectorised:
            batch, histories = follow((_stack(states), [self._batch(list(step)) for step in zip(*plans, strict=True)]))
            batch = jax.device_get(batch)
            states = [jax.tree.map(lambda leaf, i=i: leaf[i], batch) for i in range(len(states))]
            return states, concatenate_draws(histories)
        results = self._runtime.map(follow, zip(states, plans, strict=True))
        return [state for state, _ in results], _stack([_stack(histories, np.concatenate) for _, histories in results])
