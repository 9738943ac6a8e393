"""Equivalent labels at many settings: one jitted vmap over `sp.pure`, beside a Python loop over `sp.fisher`.

python -m inference.benchmarks.sweep [--settings 10000] [--looped 100]
"""

import argparse
import time

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import ssl_prob as sp
from inference.common import positive, show

FEWER = 500  # settings of a program whose expectations are sampled, which go one at a time


def gaussians(x, y=None):
    share = numpyro.sample("share", dist.Beta(1.0, 1.0))
    mean = numpyro.sample("mean", dist.Normal(0.0, 100.0).expand([2, x.shape[1]]).to_event(2))
    scale = numpyro.sample("scale", dist.HalfNormal(100.0))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(share), obs=y)
        numpyro.sample("x", dist.Normal(mean[y], scale).to_event(1), obs=x)


def gaussian_settings(n, columns, rng):
    apart = rng.uniform(1, 4, (n, 1, 1)) * np.outer([0, 1], np.ones(columns)) / np.sqrt(columns)
    return {"share": rng.uniform(0.2, 0.8, n), "mean": apart, "scale": np.ones(n)}


def bernoulli_settings(n, columns, rng):
    low = rng.uniform(0.1, 0.4, (n, 1, columns))
    return {"share": rng.dirichlet([8, 8], n), "probs": np.concatenate([low, 1 - low], 1)}


CASES = {  # the program, its columns, its settings, and whether they all fit in memory at once
    "Two Gaussians": (gaussians, 1, gaussian_settings, True),
    "Naive Bayes, 6 flags": (sp.models.bernoulli(), 6, bernoulli_settings, True),
    "Two Gaussians, 5 columns": (gaussians, 5, gaussian_settings, False),
}


def timed(function):
    wall, cpu = time.perf_counter(), time.process_time()
    result = np.asarray(function())
    return result, time.perf_counter() - wall, time.process_time() - cpu


def measure(model, columns, settings_of, at_once, n, looped):
    X, n = np.zeros((1, columns)), n if at_once else min(n, FEWER)
    settings, pure, looped = settings_of(n, columns, np.random.default_rng(0)), sp.pure(model, X), min(looped, n)

    def loop(count):
        each = ({name: values[i] for name, values in settings.items()} for i in range(count))
        return [sp.fisher(model, params, X).equivalent_labels(100, 1000) for params in each]

    def labels(params):
        return pure.equivalent_labels(params, 100, 1000)

    sweep = jax.jit(jax.vmap(labels) if at_once else lambda settings: jax.lax.map(labels, settings))
    with jax.enable_x64(True):
        cold, *warm = (timed(lambda: sweep(settings)) for _ in range(4 if at_once else 2))
    loop(2)
    expected, loop_wall, loop_cpu = timed(lambda: loop(looped))
    wall, cpu = np.median([run[1:] for run in warm], axis=0)
    return {
        "method": pure.method,
        "settings": n,
        "first sweep, s": f"{cold[1]:.1f}",
        "sweep, ms a setting": f"{1e3 * wall / n:.3f}",
        "loop, ms a setting": f"{1e3 * loop_wall / looped:.1f}",
        "ratio": f"{loop_wall / looped / (wall / n):.0f}",
        "ratio of CPU time": f"{loop_cpu / looped / (cpu / n):.0f}",
        "largest difference": f"{np.abs(cold[0][:looped] / expected - 1).max():.0e}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--settings", type=positive, default=10_000)
    parser.add_argument("--looped", type=positive, default=100, help="how many of them the loop is timed on")
    options = parser.parse_args()
    rows = {name: measure(*case, options.settings, options.looped) for name, case in CASES.items()}
    show(pd.DataFrame(rows).T.rename_axis("program"), "Warm, in float64")


if __name__ == "__main__":
    main()
