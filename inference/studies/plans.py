"""Do plans keep their promise? Buy each plan's rows hundreds of times, fit them with `sp.fit`, and score the fits.

The loss is the KL divergence from the true p(y | x) to the fitted one. Densities and sampling here are plain NumPy, not
the package's. Each plan is set beside the cheapest that the large-sample formula alone allows. Where it costs a quarter
more than that, a plan with a fifth fewer rows is run too, to show whether less would have done.
"""

import itertools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import log_softmax
from scipy.stats import norm

import ssl_prob as sp
from inference import common
from inference.studies.cramer_rao import logistic, two_gaussians
from ssl_prob.information.summary import Information

Sampler = Callable[[np.random.Generator, int], np.ndarray]


class Case(NamedTuple):
    model: Callable
    truth: dict
    draw_x: Sampler
    logits: Callable[[dict, np.ndarray], np.ndarray]  # params, x -> (rows, classes)
    mixes: list[tuple[float, float, float]]  # the risk, and the prices of a labeled and an unlabeled row
    pools: list[tuple[float, int]]  # the risk, and the unlabeled rows at hand


def two_classes() -> Case:
    return Case(
        two_gaussians,
        {"share": 0.5, "mean": np.array([0.0, 2.0]), "scale": 1.0},
        lambda rng, n: rng.normal(2.0 * rng.integers(2, size=(n, 1))),
        lambda p, x: np.log([1 - p["share"], p["share"]]) + norm.logpdf(x, p["mean"], p["scale"]),
        [(0.002, 10, 0.2), (0.01, 1, 0.01), (0.01, 1, 0.2)],
        [(0.01, 1000)],
    )


def three_classes() -> Case:
    share, mean = np.array([0.5, 0.35, 0.15]), np.array([[0.0, 0.0], [3.5, 0.0], [0.0, 3.5]])
    return Case(
        sp.models.gaussian("diag"),
        {"share": share, "mean": mean, "variance": np.ones((3, 2))},
        lambda rng, n: rng.normal(mean[rng.choice(3, n, p=share)]),
        lambda p, x: np.log(p["share"]) + norm.logpdf(x[:, None], p["mean"], p["variance"] ** 0.5).sum(2),
        [(0.01, 1, 0.01), (0.02, 1, 0.2)],
        [(0.05, 0)],
    )


def naive_bayes() -> Case:
    share, probs = np.array([0.6, 0.4]), np.array([[0.2, 0.3, 0.7, 0.25, 0.6], [0.7, 0.8, 0.3, 0.6, 0.2]])
    return Case(
        sp.models.bernoulli(),
        {"share": share, "probs": probs},
        lambda rng, n: 1.0 * (rng.random((n, 5)) < probs[rng.choice(2, n, p=share)]),
        lambda p, x: np.log(p["share"]) + x @ np.log(p["probs"]).T + (1 - x) @ np.log1p(-p["probs"]).T,
        [(0.02, 1, 0.01), (0.02, 1, 0.2)],
        [(0.03, 300)],
    )


def logistic_regression() -> Case:
    return Case(
        logistic,
        {"w": np.array([0.5, 1.5, -1.0, 0.5])},
        lambda rng, n: np.c_[np.ones(n), rng.normal(size=(n, 3))],
        lambda p, x: np.outer(x @ p["w"], [0, 1]),
        [(0.03, 1, 0.1)],
        [(0.1, 0)],
    )


def losses(case: Case, n_labeled: int, n_unlabeled: int, runs: int) -> np.ndarray:
    rng = np.random.default_rng([n_labeled, n_unlabeled])
    test, found = case.draw_x(rng, 20_000), []
    true = log_softmax(case.logits(case.truth, test), axis=1)
    for _ in range(runs):
        x = case.draw_x(rng, n_labeled + n_unlabeled)
        logits = case.logits(case.truth, x)
        y = np.where(np.arange(len(x)) < n_labeled, np.argmax(logits + rng.gumbel(size=logits.shape), axis=1), np.nan)
        with warnings.catch_warnings(action="ignore"):  # a sample may lack a class; it counts all the same
            params = sp.fit(case.model, x, y, classes=list(range(true.shape[1]))).params
        found.append(np.sum(np.exp(true) * (true - log_softmax(case.logits(params, test), axis=1))) / len(test))
    return np.array(found)


def labels_by_formula(info: Information, risk: float, n_unlabeled: float) -> float:
    if info.risk(2, n_unlabeled) <= risk:
        return 2.0
    return brentq(lambda n: info.risk(n, n_unlabeled) - risk, 2, 1e6)


def measured(case: Case, risk: float, n_labeled: int, n_unlabeled: int, runs: int) -> dict[str, float]:
    ratios = losses(case, n_labeled, n_unlabeled, runs) / risk
    found = {"labeled": n_labeled, "unlabeled": n_unlabeled, "loss / risk": ratios.mean()}
    return found | {"±": ratios.std() / runs**0.5}


def of_mix(case: Case, info: Information, question: tuple[float, float, float], runs: int) -> dict:
    risk, labeled_price, unlabeled_price = question
    plan = info.cheapest_mix(*question)
    pools = np.r_[0, np.geomspace(1, 1e5, 300)]
    least = min(labeled_price * labels_by_formula(info, risk, n) + unlabeled_price * n for n in pools)
    row = measured(case, risk, plan["n_labeled"], plan["n_unlabeled"], runs) | {"cost / formula": plan["cost"] / least}
    if row["cost / formula"] > 1.25:
        smaller = round(0.8 * plan["n_labeled"]), round(0.8 * plan["n_unlabeled"])
        row["a fifth less"] = losses(case, *smaller, runs).mean() / risk
    return {"plan": f"cheapest_mix{question}"} | row


def of_pool(case: Case, info: Information, question: tuple[float, int], runs: int) -> dict:
    risk, n_unlabeled = question
    labels = int(info.labels_needed(*question))
    row = measured(case, risk, labels, n_unlabeled, runs)
    row["cost / formula"] = labels / labels_by_formula(info, *question)
    if row["cost / formula"] > 1.25:
        row["a fifth less"] = losses(case, round(0.8 * labels), n_unlabeled, runs).mean() / risk
    return {"plan": f"labels_needed{question}"} | row


def main() -> None:
    arguments = common.options(__doc__, seeds=300, archive=False).parse_args()
    rows = []
    for make in common.progress([two_classes, three_classes, naive_bayes, logistic_regression], "Planning"):
        case = make()
        info = sp.fisher(case.model, case.truth, case.draw_x(np.random.default_rng(0), 2000))
        found = itertools.chain(
            (of_mix(case, info, question, arguments.seeds) for question in case.mixes),
            (of_pool(case, info, question, arguments.seeds) for question in case.pools),
        )
        rows += [{"program": make.__name__} | row for row in found]
    runs = pd.DataFrame(rows)
    common.show(runs.round(2), "Simulated loss over the promised risk; 1 keeps the promise")
    common.save(arguments.out, "plans", runs)


if __name__ == "__main__":
    main()
