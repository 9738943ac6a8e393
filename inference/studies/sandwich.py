"""How often 95% intervals hold the limit of a fit whose model is wrong: sandwich errors beside the information's.

python -m inference.studies.sandwich [--seeds 1000]

Two Gaussians with one variance are fitted to skewed classes with unequal variances. The limit maximises the expected
objective, which SciPy finds by quadrature, without the package.
"""

import warnings

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from scipy import optimize, stats
from scipy.special import logsumexp

import ssl_prob as sp
from inference.common import options, progress, save, show

SHARE = 0.3
CLASSES = stats.gamma(3, scale=0.6), stats.gamma(3, loc=2.0, scale=1.0)
ENTRIES = "share", "mean[0]", "mean[1]", "variance"
DESIGNS = (200, 2000, 1.0), (200, 2000, 0.1), (200, 2000, 0.0), (20, 2000, 1.0), (20, 2000, 0.0)  # n_l, n_u, λ


def two_gaussians(x, y=None):
    share = numpyro.sample("share", dist.Beta(2.0, 2.0))
    mean = numpyro.sample("mean", dist.Normal(0.0, 100.0).expand([2]).to_event(1))
    variance = numpyro.sample("variance", dist.InverseGamma(0.01, 0.01))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(share), obs=y)
        numpyro.sample("x", dist.Normal(mean[y], variance**0.5), obs=x[:, 0])


def limit(n_labeled, n_unlabeled, weight):
    x = np.linspace(0, 40, 8001)
    mass = np.array([1 - SHARE, SHARE]) * np.transpose([kind.pdf(x) for kind in CLASSES])
    mass /= mass.sum() * (n_labeled + weight * n_unlabeled)

    def loss(theta):
        joint = stats.norm.logpdf(x[:, None], theta[1:3], theta[3] ** 0.5) + np.log([1 - theta[0], theta[0]])
        return -n_labeled * np.vdot(mass, joint) - weight * n_unlabeled * mass.sum(1) @ logsumexp(joint, 1)

    return optimize.minimize(loss, [SHARE, 2, 5, 1.5], method="Nelder-Mead", tol=1e-10, options={"maxiter": 5000}).x


def flat(sites):
    return np.r_[sites["share"], sites["mean"], sites["variance"]]


def runs_of(n_labeled, n_unlabeled, weight, seeds):
    """A run whose errors are refused has none, and so counts as a miss."""
    target, n = limit(n_labeled, n_unlabeled, weight), n_labeled + n_unlabeled
    at_limit = {"share": target[0], "mean": target[1:3], "variance": target[3]}
    # The information knows only λ = 1 and λ = 0. It is taken once, at the limit.
    assumed = sp.fisher(two_gaussians, at_limit, np.zeros((1, 1))).standard_errors(n_labeled, n_unlabeled)
    assumed = {1.0: assumed["with_unlabeled"], 0.0: assumed["labeled_only"]}.get(weight, np.full(4, np.nan))
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        truth = (rng.random(n) < SHARE).astype(int)
        X = np.choose(truth, [kind.rvs(n, random_state=rng) for kind in CLASSES])[:, None]
        y = np.where(np.arange(n) < n_labeled, truth, np.nan)
        with warnings.catch_warnings(record=True, action="always", category=sp.FitWarning) as warned:
            fit = sp.fit(two_gaussians, X, y, unlabeled_weight=weight)
            try:
                errors = flat(fit.standard_errors(X, y))
            except ValueError:
                errors = np.full(4, np.nan)
        design = {"labels": n_labeled, "λ": weight, "seed": seed, "warned": bool(warned)}
        for entry, *values in zip(ENTRIES, flat(fit.params), target, errors, assumed, strict=True):
            yield design | dict(
                zip(["entry", "estimate", "limit", "sandwich", "information"], [entry, *values], strict=True)
            )


def main():
    given = options(__doc__, 1000, archive=False).parse_args()
    runs = pd.DataFrame([run for design in progress(DESIGNS, "Designs") for run in runs_of(*design, given.seeds)])
    save(given.out, "sandwich", runs)
    off = (runs["estimate"] - runs["limit"]).abs()
    runs["sandwich holds"] = 100.0 * (off <= 1.96 * runs["sandwich"])
    runs["information holds"] = (100.0 * (off <= 1.96 * runs["information"])).where(runs["information"].notna())
    runs["holds the true share"] = 100.0 * ((runs["estimate"] - SHARE).abs() <= 1.96 * runs["sandwich"])
    runs.loc[runs["entry"] != "share", "holds the true share"] = np.nan
    runs["refused"], runs["warned"] = 100.0 * runs["sandwich"].isna(), 100.0 * runs["warned"]
    columns = ["limit", "sandwich holds", "information holds", "holds the true share", "warned", "refused"]
    table = runs.groupby(["labels", "λ", "entry"], sort=False)[columns].mean()
    show(table.round(3).astype(object).fillna(""), f"Percent of {given.seeds:,} runs")


if __name__ == "__main__":
    main()
