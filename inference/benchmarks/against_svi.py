"""Run sp.fit and NumPyro's SVI to the same optimum of the same program, and compare their CPU-seconds.

Cold includes tracing and compiling on both sides, and warm neither. SVI gets the benefit of every doubt: its default
float32, a compiled loop, the best of several schedules and starts with the others left uncounted, and a stop as
soon as it is within `SLACK` of the optimum, which is checked off the clock. sp.fit runs to its own convergence.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
import pandas as pd
from numpyro import handlers
from numpyro.infer import SVI

import ssl_prob as sp
from inference import common
from ssl_prob.inference.estimate import Settings, weighted
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program.checks.bind import bind
from ssl_prob.runtime.compiling import recent
from ssl_prob.runtime.precision import in_float64

SLACK = 0.5  # nats: one parameter that is off by one standard error
# Adam's rate, and the steps after which it has halved. Only a falling rate settles where the gradient is noisy.
SCHEDULES = ((0.1, np.inf), (0.3, np.inf), (0.1, 100), (0.1, 300), (0.03, 300), (0.03, 1000))
STRIDE = 10  # steps between checks


class Peer(NamedTuple):
    """What SVI runs. Its model and guide take no arguments."""

    model: Callable[[], Any]
    guide: Callable[[], Any]
    loss: Any
    estimate: Callable[[dict], dict]  # from SVI's parameters to the program's


class Case(NamedTuple):
    name: str
    program: Callable[..., Any]
    x: np.ndarray
    y: np.ndarray  # class indices, with NaN where there is no label
    peer: Callable[["Case", list[str]], Peer]  # given the names of the program's parameters
    max_steps: int = 2000


def from_prior(case: Case, parameters: list[str]) -> dict[str, Any]:
    """Sample the program's parameters, and nothing else. It is a model for an automatic guide."""
    with handlers.trace() as prior, handlers.block(expose=parameters), handlers.seed(rng_seed=0):
        case.program(jax.numpy.asarray(case.x))
    return {name: prior[name]["value"] for name in parameters}


def parts(case: Case) -> dict[str, tuple]:
    """NumPyro observes a site in all rows or in none, so the labeled and the unlabeled rows each get a run."""
    labeled = ~np.isnan(case.y)
    return {"labeled": (case.x[labeled], case.y[labeled].astype(int)), "unlabeled": (case.x[~labeled], None)}


def on_all_rows(case: Case, parameters: list[str]) -> None:
    """The whole model, with the rows' sites named labeled/... and unlabeled/...."""
    values = from_prior(case, parameters)
    for prefix, rows in parts(case).items():
        with handlers.scope(prefix=prefix), handlers.block(hide=parameters), handlers.substitute(data=values):
            case.program(*jax.tree.map(jax.numpy.asarray, rows))


def cpu_seconds(call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    started = time.process_time()
    result = jax.block_until_ready(call(*arguments))
    return time.process_time() - started, result


def race(case: Case, seeds: int) -> dict[str, Any]:
    jax.clear_caches()
    recent.clear()
    cold, fit = cpu_seconds(sp.fit, case.program, case.x, case.y)
    warm, _ = cpu_seconds(sp.fit, case.program, case.x, case.y)
    codes = np.nan_to_num(case.y, nan=-1).astype(int)
    objective = in_float64(lambda: weighted(fit.prior, bind(fit.program, case.x), Likelihoods(codes), Settings()))()
    value_at = in_float64(lambda params: objective.expect({k: np.asarray(v, float) for k, v in params.items()})[0])
    optimum = value_at(fit.params)
    peer = case.peer(case, list(fit.params))
    theirs = _svi(peer, lambda params: optimum - value_at(params), case.max_steps, seeds)
    ratios = {"cold ratio": theirs["SVI cold s"] / cold, "warm ratio": theirs["SVI warm s"] / warm}
    return {"case": case.name, "fit cold s": cold, "fit warm s": warm} | theirs | ratios


def _svi(peer: Peer, shortfall: Callable[[dict], float], max_steps: int, seeds: int) -> dict[str, Any]:
    """Of the run that gets there first or, if none does, nearest. Its time is then a lower bound."""
    svi = SVI(peer.model, peer.guide, numpyro.optim.Adam(0.1), peer.loss)

    def stride(state: Any, rate: float) -> Any:
        svi.optim = numpyro.optim.Adam(rate)  # traced, so that one compilation serves all the rates
        return jax.lax.scan(lambda state, _: svi.update(state), state, length=STRIDE)[0]

    starting, first = cpu_seconds(svi.init, jax.random.key(0))
    compiling, compiled = cpu_seconds(lambda: jax.jit(stride).lower(first, 0.1).compile())
    svi.optim, runs = numpyro.optim.Adam(0.1), []
    for seed in range(seeds):
        start = _restarted(svi, first, seed)
        for rate, half_life in SCHEDULES:
            state, seconds, steps, gap = start, 0.0, 0, np.inf
            while gap > SLACK and steps < max_steps:
                spent, state = cpu_seconds(compiled, state, rate * 0.5 ** (steps / half_life))
                seconds, steps, gap = seconds + spent, steps + STRIDE, shortfall(peer.estimate(svi.get_params(state)))
            max_steps = steps if gap <= SLACK else max_steps  # a later run matters only if it is shorter
            runs.append(
                {"SVI warm s": seconds, "steps": steps, "rate": rate, "half-life": half_life, "nats short": gap}
            )
    best = min(runs, key=lambda run: (np.nan_to_num(max(run["nats short"], SLACK), nan=np.inf), run["SVI warm s"]))
    return {"SVI cold s": starting + compiling + best["SVI warm s"]} | best


def _restarted(svi: SVI, state: Any, seed: int) -> Any:
    """An automatic guide keeps its first start, so a later one is that with noise."""
    rng, start = np.random.default_rng(seed), svi.optim.get_params(state.optim_state)
    moved = jax.tree.map(lambda u: u + rng.normal(0, 0.5, u.shape).astype(u.dtype), start)
    return state._replace(optim_state=svi.optim.init(moved)) if seed else state


def main(cases: Sequence[Case], name: str, description: str | None) -> None:
    arguments = common.options(description, seeds=1, archive=False).parse_args()
    jax.config.update("jax_enable_compilation_cache", False)
    rows = []
    for case in common.progress(cases, "Timing"):
        rows.append(race(case, arguments.seeds))
        common.save(arguments.out, name, runs := pd.DataFrame(rows))  # a later failure loses nothing
    common.show(runs.round(2), f"CPU-seconds. If SVI is over {SLACK} nats short, the ratios are lower bounds")
