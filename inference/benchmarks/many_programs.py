"""Fit many programs of different structure in one process, and print its memory maps and memory along the way.

python -m inference.benchmarks.many_programs [--programs 1000]

Each program sends a linear predictor through its own chain of four functions. One in ten is a mixture, and the others
are logistic regressions. Linux only.
"""

import argparse
import itertools
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import ssl_prob as sp
from inference.common import positive

LINKS = jnp.tanh, jnp.arctan, jnp.arcsinh, jax.nn.soft_sign, jax.lax.erf, lambda a: a + jnp.sin(a) / 2


def through(links, value):
    for link in links:
        value = link(value)
    return value


def logistic(links):
    def model(x, y=None):
        w = numpyro.sample("w", dist.Normal(0.0, 1.0).expand([x.shape[1]]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=4 * through(links, x @ w)), obs=y)

    return model


def mixture(links):
    def model(x, y=None):
        mean = numpyro.sample("mean", dist.Normal(0.0, 1.0).expand([2, x.shape[1]]).to_event(2))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
            numpyro.sample("x", dist.Normal(4 * through(links, mean[y]), 1.0).to_event(1), obs=x)

    return model


def megabytes():
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) // 1024


def main(n_programs):
    rng = np.random.default_rng(0)
    truth = np.arange(60) % 2
    X = rng.normal(size=(60, 2)) + 2 * truth[:, None] - 1
    y = np.where(np.arange(60) < 30, truth, np.nan)
    compilations = []
    converged = 0

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            compilations.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    print("programs  compilations  memory maps  resident MB  CPU-seconds  converged")
    chains = itertools.product(LINKS, repeat=4)
    for count, links in zip(range(1, n_programs + 1), chains, strict=False):
        model = mixture(links) if count % 10 == 0 else logistic(links)
        fit = sp.fit(model, X, y)
        converged += fit.converged
        if count in (1, 10, n_programs) or count % 50 == 0:
            maps = Path("/proc/self/maps").read_text().count("\n")
            figures = f"{maps:11}  {megabytes():11}  {time.process_time():11.0f}  {converged:9}"
            print(f"{count:8}  {len(compilations):12}  {figures}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=positive, default=1000, help="at most 1,296")
    main(parser.parse_args().programs)
