"""Binomial, Tobit and Weibull regressions on real data, beside the same likelihoods written and maximised in SciPy.

The folder holds cbpp.csv (lme4's cattle data) and lung.csv (the survival package's, where a status of 1 is censored).
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from scipy import optimize, special, stats

import ssl_prob as sp
from inference.common import show

FLAT = dist.ImproperUniform(dist.constraints.real, (), ())
POSITIVE = dist.ImproperUniform(dist.constraints.positive, (), ())
STEP = 1e-5


class Peer(NamedTuple):
    estimate: np.ndarray
    error: np.ndarray  # from the observed information
    sandwich: np.ndarray  # with no correction for a small sample


def by_scipy(terms: Callable[[np.ndarray], np.ndarray], start: np.ndarray) -> Peer:
    """`terms` gives each row's log likelihood. Derivatives are central differences."""

    def slopes(function: Callable[[np.ndarray], np.ndarray], u: np.ndarray) -> np.ndarray:
        return np.array([function(u + step) - function(u - step) for step in STEP * np.eye(len(u))]) / (2 * STEP)

    options = {"xatol": 1e-8, "fatol": 1e-10, "maxfev": 20_000}
    u = optimize.minimize(lambda u: -terms(u).sum(), start, method="Nelder-Mead", options=options).x
    inverse = np.linalg.pinv(-slopes(lambda u: slopes(terms, u).sum(1), u))
    return Peer(u, np.sqrt(inverse.diagonal()), np.linalg.norm(inverse @ slopes(terms, u), axis=1))


def binomial(period, size, y=None):
    logit = numpyro.sample("logit", FLAT.expand([4]).to_event(1))
    with numpyro.plate("rows", len(size)):
        numpyro.sample("y", dist.Binomial(size, logits=logit[period - 1]), obs=y)


def beta_binomial(period, size, y=None):
    share = jax.nn.sigmoid(numpyro.sample("logit", FLAT.expand([4]).to_event(1)))[period - 1]
    concentration = numpyro.sample("concentration", POSITIVE)
    with numpyro.plate("rows", len(size)):
        numpyro.sample("y", dist.BetaBinomial(concentration * share, concentration * (1 - share), size), obs=y)


def censored(family):
    def model(age, sex, status, y=None):
        w = numpyro.sample("w", FLAT.expand([3]).to_event(1))
        spread = numpyro.sample("spread", POSITIVE)
        with numpyro.plate("rows", len(age)):
            whole = family(w[0] + w[1] * age + w[2] * sex, spread)
            numpyro.sample("y", dist.RightCensoredDistribution(whole, censored=status == 1), obs=y)

    return model


def compared(model, X: pd.DataFrame, y: pd.Series, peer: Peer) -> dict[str, str]:
    """The largest differences over the parameters."""
    fit = sp.fit(model, X, y)
    table = sp.fisher(model, fit.params, X, y=y).standard_errors(len(y), 0)
    ratio = fit.summary(X, y)["error"] / peer.sandwich
    return {
        "estimates, in errors": f"{np.max(np.abs(table['value'] - peer.estimate) / peer.error):.1g}",
        "errors of sp.fisher, relative": f"{np.max(np.abs(table['labeled_only'] / peer.error - 1)):.1g}",
        "errors of summary over the plain sandwich": f"{ratio.min():.2f} to {ratio.max():.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    cattle = pd.read_csv(folder / "cbpp.csv")
    lung = pd.read_csv(folder / "lung.csv")
    herds = cattle[["period", "size"]]
    patients = lung[["age", "sex", "status"]]
    design = np.c_[np.ones(len(lung)), lung[["age", "sex"]]]

    def share(u: np.ndarray) -> np.ndarray:
        return special.expit(u[cattle["period"] - 1])

    def of_times(distribution, y: pd.Series) -> np.ndarray:
        return np.where(lung["status"] == 1, distribution.logsf(y), distribution.logpdf(y))

    cases, size, time = cattle["incidence"], cattle["size"], lung["time"]
    peers = [
        by_scipy(lambda u: stats.binom(size, share(u)).logpmf(cases), np.full(4, -1.0)),
        by_scipy(
            lambda u: stats.betabinom(size, u[4] * share(u), u[4] * (1 - share(u))).logpmf(cases),
            np.r_[np.full(4, -2.0), 10],
        ),
        by_scipy(lambda u: of_times(stats.norm(design @ u[:3], u[3]), np.log(time)), np.array([6, -0.01, 0.3, 1])),
        by_scipy(
            lambda u: of_times(stats.weibull_min(u[3], scale=np.exp(design @ u[:3])), time),
            np.array([6, -0.01, 0.3, 1]),
        ),
    ]
    weibull = censored(lambda eta, shape: dist.Weibull(jnp.exp(eta), shape))
    rows = {
        "binomial": compared(binomial, herds, cases, peers[0]),
        "beta-binomial": compared(beta_binomial, herds, cases, peers[1]),
        "Tobit": compared(censored(dist.Normal), patients, np.log(time), peers[2]),
        "Weibull": compared(weibull, patients, time, peers[3]),
    }
    show(pd.DataFrame.from_dict(rows, orient="index").rename_axis("response"), "Largest differences from SciPy")


if __name__ == "__main__":
    main()
