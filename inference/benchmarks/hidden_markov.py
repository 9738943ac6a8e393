"""Race sp.fit against NumPyro's SVI on a hidden Markov model, written with scan and as a loop.

TraceEnum_ELBO cannot run a scan. There SVI sums the states out as NumPyro's NUTS does, by funsor's `log_density`.
"""

import functools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from numpyro.contrib.funsor import config_enumerate, enum, log_density, markov
from numpyro.infer import Trace_ELBO, TraceEnum_ELBO, init_to_value
from numpyro.infer.autoguide import AutoDelta

from inference.benchmarks.against_svi import Case, Peer, from_prior, main, on_all_rows, parts

LEVELS = np.array([-2.0, 0.5, 3.0])
MOVES = np.array(
    [[[0.9, 0.05, 0.05], [0.1, 0.8, 0.1], [0.05, 0.15, 0.8]], [[0.7, 0.25, 0.05], [0.05, 0.7, 0.25], [0.25, 0.05, 0.7]]]
)


def hidden_markov(x, y=None, scanned=True):
    share = numpyro.sample("share", dist.Dirichlet(jnp.full(2, 2.0)))
    move = numpyro.sample("move", dist.Dirichlet(jnp.full((2, 3, 3), 2.0)).to_event(2))
    level = numpyro.sample("level", dist.Normal(0.0, 3.0).expand([3]).to_event(1))
    scale = numpyro.sample("scale", dist.LogNormal(0.0, 1.0).expand([3]).to_event(1))
    with numpyro.plate("rows", len(x), dim=-1):
        y = numpyro.sample("y", dist.Categorical(share), obs=y)

    def step(last, column, t=""):
        with numpyro.plate("rows", len(x), dim=-1):
            state = numpyro.sample(f"state{t}", dist.Categorical(move[y, last]))
            numpyro.sample(f"x{t}", dist.Normal(level[state], scale[state]), obs=column)
        return state, None

    state = jnp.zeros(len(x), int)
    if scanned:
        scan(step, state, x.T)
        return
    for t in markov(range(x.shape[1])):
        state, _ = step(state, x[:, t], f"_{t}")


def guide_of(case: Case, parameters: list[str]) -> AutoDelta:
    """It is told the order of the levels, which sp.fit is not. From the prior's median it ends on a lower peak."""
    start = {
        "share": np.full(2, 1 / 2),
        "move": np.full((2, 3, 3), 1 / 3),
        "level": np.arange(-1.0, 2),
        "scale": np.ones(3),
    }
    start = {name: jnp.asarray(value) for name, value in start.items()}
    return AutoDelta(functools.partial(from_prior, case, parameters), init_loc_fn=init_to_value(values=start))


def by_log_density(case: Case, parameters: list[str]) -> Peer:
    def model() -> None:
        values = from_prior(case, parameters)
        given = handlers.block(handlers.substitute(case.program, values), hide=parameters)
        for name, (x, y) in parts(case).items():
            with handlers.block():
                density, _ = log_density(enum(config_enumerate(given), -2), (jnp.asarray(x), y), {}, {})
            numpyro.factor(name, density)

    return Peer(model, guide := guide_of(case, parameters), Trace_ELBO(), guide.median)


def by_trace_enum(case: Case, parameters: list[str]) -> Peer:
    model = config_enumerate(functools.partial(on_all_rows, case, parameters))
    return Peer(model, guide := guide_of(case, parameters), TraceEnum_ELBO(max_plate_nesting=1), guide.median)


def sequences(n: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The first 20 have labels."""
    rng, classes, state, x = np.random.default_rng(0), np.arange(n) % 2, np.zeros(n, int), np.zeros((n, steps))
    for t in range(steps):
        state = (MOVES[classes, state].cumsum(1) < rng.random((n, 1))).sum(1)
        x[:, t] = rng.normal(LEVELS[state])
    return x, np.where(np.arange(n) < 20, classes, np.nan)


if __name__ == "__main__":
    loop = functools.partial(hidden_markov, scanned=False)
    cases = [
        Case("scan, 500 rows of 200 steps", hidden_markov, *sequences(500, 200), by_log_density, 500),
        Case("loop, 500 rows of 20 steps", loop, *sequences(500, 20), by_trace_enum, 500),
    ]
    main(cases, "hidden_markov", __doc__)
