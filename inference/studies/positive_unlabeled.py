"""Standard errors from positive and unlabeled rows, beside the spread of the estimates over simulated data sets.

python -m inference.studies.positive_unlabeled [--runs 500] [--rows 4000]
"""

import argparse
import runpy
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from scipy.special import expit

import ssl_prob as sp

GAUSSIAN = runpy.run_path(str(Path(__file__).parents[2] / "models" / "positive_unlabeled.py"))["positive_unlabeled"]
POSTERIORS = 20  # data sets on which the posterior is drawn as well


def elkan_noto(x, y=None, labeled=None):
    w = numpyro.sample("w", dist.Normal(0.0, 10.0).expand([x.shape[1]]).to_event(1))
    intercept = numpyro.sample("intercept", dist.Normal(0.0, 10.0))
    chance = numpyro.sample("chance", dist.Beta(2.0, 2.0))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(logits=x @ w + intercept), obs=y)
        numpyro.sample("labeled", dist.Bernoulli(chance * y), obs=labeled)


def gaussian_rows(truth, n, rng):
    y = (rng.random(n) < truth["share"]).astype(int)
    return rng.normal(truth["mean"][y], np.sqrt(truth["variance"])), y


def logistic_rows(truth, n, rng):
    x = rng.normal(size=(n, len(truth["w"])))
    return x, (rng.random(n) < expit(x @ truth["w"] + truth["intercept"])).astype(int)


CASES = {
    "Gaussian classes": (
        GAUSSIAN,
        gaussian_rows,
        {"share": 0.4, "mean": np.array([[0.0], [2.0]]), "variance": np.ones(1), "chance": 0.3},
    ),
    "Logistic": (elkan_noto, logistic_rows, {"w": np.array([2.5, -1.5]), "intercept": 0.0, "chance": 0.5}),
}


def flat(sites, names):
    return np.concatenate([np.ravel(sites[name]) for name in names])


def study(model, rows, truth, runs, n):
    rng, estimates, posteriors, labels, unconverged = np.random.default_rng(0), [], [], [], 0
    for run in range(runs):
        x, classes = rows(truth, n, rng)
        y = np.where((classes == 1) & (rng.random(n) < truth["chance"]), 1, np.nan)
        fit = sp.fit(model, x, y, method="map")
        estimates.append(flat(fit.params, truth))
        labels.append(fit.n_labeled)
        unconverged += not fit.converged
        if run < POSTERIORS:
            draws = fit.to_arviz(x, y, draws=1000, chains=1, seed=run).posterior
            posteriors.append(flat({name: draws[name].values.std((0, 1)) for name in truth}, truth))
    errors = sp.fisher(model, truth, rows(truth, 100_000, rng)[0]).standard_errors(np.mean(labels), n - np.mean(labels))
    simulated = np.std(estimates, 0, ddof=1)
    table = {
        "true": errors["value"].to_numpy(),
        "mean": np.mean(estimates, 0),
        "simulated sd": simulated,
        "information / sd": errors["with_unlabeled"].to_numpy() / simulated,
        "Laplace / sd": np.mean(posteriors, 0) / simulated,
    }
    return pd.DataFrame(table, errors.index.get_level_values("entry")), unconverged


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--rows", type=int, default=4000)
    options = parser.parse_args()
    print(f"Each simulated sd is itself uncertain by {1 / np.sqrt(2 * options.runs):.1%}.")
    for name, case in CASES.items():
        table, unconverged = study(*case, options.runs, options.rows)
        print(f"\n{name}: {options.runs} data sets of {options.rows} rows, {unconverged} fits unconverged")
        print(table.round(3).to_string(), flush=True)


if __name__ == "__main__":
    main()
