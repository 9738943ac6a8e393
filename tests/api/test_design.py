"""`sp.design` against Cochran's optimum, enumeration and simulation."""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit

import ssl_prob as sp
from tests import programs

X = pd.DataFrame({"symptom": [0.0, 1.0], "test": [np.nan, np.nan]})
PARAMS = {"share": 0.3, "by_symptom": np.array([0.2, 0.75]), "by_test": np.array([0.05, 0.9])}


def screening(symptom, test, y=None):
    share = numpyro.sample("share", dist.Beta(1.0, 1.0))
    by_symptom = numpyro.sample("by_symptom", dist.Beta(1.0, 1.0).expand([2]).to_event(1))
    by_test = numpyro.sample("by_test", dist.Beta(1.0, 1.0).expand([2]).to_event(1))
    numpyro.deterministic("odds", share / (1 - share))
    with numpyro.plate("rows", symptom.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(share), obs=y)
        numpyro.sample("symptom", dist.Bernoulli(by_symptom[y]), obs=symptom)
        numpyro.sample("test", dist.Bernoulli(by_test[y]), obs=test)


def table(theta):
    """p(symptom, test, y)."""
    share, symptom, test = theta[0], theta[1:3], theta[3:]
    return np.einsum("sy,ty,y->sty", [1 - symptom, symptom], [1 - test, test], [1 - share, share])


THETA = np.r_[0.3, 0.2, 0.75, 0.05, 0.9]
HIDDEN = {("symptom",): (1, 2), ("symptom", "test"): (2,), ("symptom", "test", "y"): ()}
PRICES = dict(zip(HIDDEN, [0.2, 2.0, 40.0], strict=True))


def information(hidden):
    slopes = np.array([(table(THETA + h) - table(THETA - h)).sum(hidden).ravel() / 2e-6 for h in 1e-6 * np.eye(5)])
    return slopes / table(THETA).sum(hidden).ravel() @ slopes.T


def error_of(counts):
    return np.sqrt(np.linalg.inv(np.tensordot(counts, list(map(information, HIDDEN.values())), 1))[0, 0])


def test_double_sampling_is_cochrans():
    cheap, dear, budget = 1.0, 30.0, 100_000
    plan = sp.design(screening, PARAMS, X, {"test": cheap, ("test", "y"): cheap + dear}, budget, "share")
    joint = table(THETA).sum(0)
    within = np.sum(joint.prod(1) / joint.sum(1))
    between = 0.3 * 0.7 - within
    labeled = budget * np.sqrt(within / dear) / (np.sqrt(within * dear) + np.sqrt(between * cheap))
    assert plan.rows["test", "y"] == pytest.approx(labeled, rel=0.01)
    assert sum(plan.rows.values()) == pytest.approx(budget - dear * labeled, rel=0.01)
    assert plan.error == pytest.approx((np.sqrt(within * dear) + np.sqrt(between * cheap)) / budget**0.5, rel=0.01)
    assert budget - cheap < plan.cost <= budget


@pytest.fixture(scope="module")
def plan():
    return sp.design(screening, PARAMS, X, PRICES, 20_000, "share")


def test_three_kinds_get_the_best_mix(plan):
    prices = np.array(list(PRICES.values()))
    shares = [np.r_[a, b, 1 - a - b] for a, b in itertools.product(np.linspace(0, 0.49, 50), repeat=2)]
    assert list(plan.rows) == list(PRICES) and plan.error == pytest.approx(error_of(list(plan.rows.values())), 1e-4)
    assert plan.error <= 1.001 * min(error_of(20_000 * share / prices) for share in shares)
    curve = plan.curve([20_000, 80_000])
    assert curve["best mix"].tolist() == pytest.approx([plan.error, plan.error / 2], rel=0.01)
    assert (
        curve["symptom + test + y"][20_000] == pytest.approx((0.21 / 500) ** 0.5) and np.isinf(curve["symptom"]).all()
    )
    assert [line.get_label() for line in sp.plots.design(plan).lines] == [
        "best mix",
        "only symptom + test + y",
        "this plan",
    ]


@pytest.mark.slow
def test_studies_by_the_plan_have_its_error(plan):
    rng, found = np.random.default_rng(0), []
    for _ in range(600):
        seen = {
            hidden: rng.multinomial(plan.rows[kind], table(THETA).sum(hidden).ravel())
            for kind, hidden in HIDDEN.items()
        }

        def loss(u, seen=seen):
            joint = table(expit(u))
            return -sum(counts @ np.log(joint.sum(hidden).ravel()) for hidden, counts in seen.items())

        found.append(expit(minimize(loss, logit(THETA)).x[0]))
    assert np.sqrt(np.mean((np.array(found) - 0.3) ** 2)) == pytest.approx(plan.error, rel=0.1)


@pytest.mark.slow
def test_the_cheapest_design_for_an_error_and_a_derived_quantity(plan):
    cheapest = sp.design(screening, PARAMS, X, PRICES, quantity="odds", error=plan.error / 0.7**2)
    assert cheapest.cost == pytest.approx(20_000, rel=0.01)


@pytest.mark.slow
def test_the_cheapest_mix_is_a_design():
    params, x = {"share": 0.5, "mean": np.array([0.0, 2.0]), "scale": 1.0}, np.zeros((1, 1))
    mix = sp.fisher(programs.two_gaussians, params, x).cheapest_mix(0.002, 10, 0.2)
    plan = sp.design(programs.two_gaussians, params, x, {("x",): 0.2, ("x", "y"): 10}, error=0.002)
    assert plan.rows == {("x",): mix["n_unlabeled"], ("x", "y"): mix["n_labeled"]}
    # The formula alone would buy next to no label at this price.
    plan = sp.design(programs.two_gaussians, params, x, {("x",): 0.002, ("x", "y"): 10}, 300, "mean[0]")
    assert plan.rows["x", "y"] >= 10


def test_a_known_test_needs_no_label():
    def known(test, y=None):
        share = numpyro.sample("share", dist.Beta(1.0, 1.0))
        with numpyro.plate("rows", test.shape[0]):
            y = numpyro.sample("y", dist.Bernoulli(share), obs=y)
            numpyro.sample("test", dist.Bernoulli(jnp.array([0.05, 0.9])[y]), obs=test)

    plan = sp.design(known, {"share": 0.3}, X, {"test": 1, ("test", "y"): 10}, 2000, "share")
    positive = 0.3 * 0.9 + 0.7 * 0.05
    assert plan.rows == {"test": 2000, ("test", "y"): 0}
    assert plan.error == pytest.approx(np.sqrt(positive * (1 - positive) / 2000) / 0.85)


@pytest.mark.parametrize(
    "prices, options, message",
    [
        ({"symptom": 1}, {}, "No number of rows of these kinds determines 'share'"),
        ({"symptoms": 1}, {}, "'symptoms', which is not a site"),
        (PRICES, {"budget": 30}, "buys too few rows"),
        (PRICES, {"error": 0.1}, "but not both"),
        (PRICES, {"quantity": "shares"}, "must name a site"),
        ({"y": 0}, {}, "must be a positive number"),
    ],
)
def test_what_cannot_be_planned_is_refused(prices, options, message):
    with pytest.raises(ValueError, match=message):
        sp.design(screening, PARAMS, X, prices, **{"budget": 1000, "quantity": "share"} | options)


def test_a_site_that_others_read_cannot_be_left_out():
    def chain(symptom, test, y=None):
        w = numpyro.sample("w", dist.Normal(0.0, 1.0))
        with numpyro.plate("rows", test.shape[0]):
            numpyro.sample("test", dist.Normal(w, 1.0), obs=test)
            numpyro.sample("y", dist.Bernoulli(logits=w * test), obs=y)

    with pytest.raises(sp.ProgramError, match=r"lacks the sites \['test'\]"):
        sp.design(chain, {"w": 1.0}, X, {"y": 1, ("test", "y"): 2}, 100, "w")
