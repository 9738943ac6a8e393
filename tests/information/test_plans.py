"""Plans against closed forms, enumeration and simulation."""

import copy
import functools
import itertools
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy.special import expit, log_expit, softmax
from scipy.stats import binom, norm

import ssl_prob as sp
from ssl_prob.information import krylov
from ssl_prob.information.naming import naming_of
from tests import programs
from tests.information.test_fisher import ONE_COLUMN, reference

GRID = np.linspace(-12, 25, 20_000)


def naming(means, n_classes):
    """For equally likely normal clusters, those of one class side by side."""
    joint = norm.logpdf(GRID[:, None], means)
    return naming_of(softmax(joint, axis=1), softmax(joint).sum(1), n_classes)


@pytest.mark.parametrize(("distance", "n"), [(2.0, 2), (2.0, 14), (0.5, 100), (4.0, 3)])
def test_two_normal_classes_swap_as_the_closed_form_says(distance, n):
    swap = norm.sf(distance * n**0.5 / 2) * distance**2 / 2
    unlabeled = 2 * 0.5**n * max(distance**2 / 4, np.log(2) / 2)
    assert naming([0, distance], 2).risk(n) == pytest.approx(swap + unlabeled, rel=0.02)


def test_a_swap_among_three_classes_rests_on_the_labels_of_those_two():
    found, n = naming([0, 2, 16], 3), 12
    own = np.arange(n + 1)
    swap = binom.pmf(own, n, 2 / 3) @ norm.sf(np.sqrt(own))
    assert found.swap_losses[0] == pytest.approx(2 / 3 * 2, rel=1e-3)
    assert np.mean(found.transforms[0] ** n) / 2 == pytest.approx(swap, rel=0.02)


def test_each_component_needs_labels_of_its_own():
    assert naming([0, 8, 4, 12], 2).risk(20) > 100 * naming([0, 4], 2).risk(20)


def planner(info, target, excess, most_rows=10**12):
    """With fits whose risk is the formula's times `excess(n_labeled)`."""
    simulator = SimpleNamespace(
        most_rows=most_rows, naming=naming([0, 3], 2), loss=lambda plan: excess(plan[0]) * info.risk(*plan)
    )
    found = copy.copy(info)
    vars(found)["_simulator"] = simulator
    return SimpleNamespace(
        labels_needed=functools.partial(found.labels_needed, target),
        cheapest_mix=functools.partial(found.cheapest_mix, target),
    )


@pytest.mark.parametrize("price", [0.001, 0.2, 0.3, 2.0])
def test_the_cheapest_mix_is_found_by_search_too(price):
    info, misnamed = reference(3.0), naming([0, 3], 2)
    mix = planner(info, 0.005, lambda n: 1).cheapest_mix(1.0, price)

    def holds(n_l, n_u):
        return info.risk(n_l, n_u) + misnamed.risk(n_l) <= 0.005 and misnamed.risk(n_l) <= 0.0005

    assert holds(mix["n_labeled"], mix["n_unlabeled"])
    for n_l in range(2, 115):
        cheaper = int(np.ceil((mix["cost"] - n_l) / price - 1e-6)) - 1
        assert cheaper < 0 or not holds(n_l, cheaper)


@pytest.mark.parametrize("excess", [lambda n: 0.5, lambda n: 3, lambda n: 1 + (60 / n) ** 3])
def test_a_plan_grows_until_the_fits_hold_and_no_further(excess):
    info = reference(3.0)
    fewest = next(n for n in itertools.count(2) if max(excess(n), 1) * info.risk(n) <= 0.02)
    assert planner(info, 0.02, excess).labels_needed(0) == pytest.approx(fewest, rel=0.08)


def test_a_risk_that_no_fit_reaches_is_refused():
    hopeless = planner(reference(3.0), 0.02, lambda n: n)
    assert hopeless.labels_needed(0) == np.inf
    with pytest.raises(ValueError, match="No feasible number"):
        hopeless.cheapest_mix(1, 1)


def test_a_plan_too_large_to_simulate_keeps_a_small_excess_and_refuses_a_large_one():
    info = reference(3.0)
    labels = planner(info, 1e-4, lambda n: 1.5, most_rows=100).labels_needed(0)
    assert 1.5 * info.risk(labels) == pytest.approx(1e-4, rel=0.08)
    with pytest.raises(ValueError, match="the 100 that can be simulated.*higher risk"):
        planner(info, 1e-4, lambda n: 10, most_rows=100).labels_needed(0)


def test_cheap_rows_do_not_replace_the_labels_that_name_the_classes():
    info = reference(2.0)
    mix = info.cheapest_mix(0.002, 10, 0.2)
    swaps = 2 * norm.sf(mix["n_labeled"] ** 0.5)
    assert swaps < 0.0002 and info.risk(mix["n_labeled"], mix["n_unlabeled"]) + swaps <= 0.002
    assert mix["cost"] < 1.05 * (10 * 20 + 0.2 * 3100)  # 20 labels are known to do


@pytest.mark.slow
def test_a_vast_pool_still_needs_labels():
    assert 12 <= reference(2.0).labels_needed(0.002, 10**7) <= 20


@pytest.mark.slow
def test_real_fits_to_the_cheapest_mix_keep_its_promise():
    mix, rng = reference(2.0).cheapest_mix(0.002, 10, 0.2), np.random.default_rng(0)
    size, grid = mix["n_labeled"] + mix["n_unlabeled"], np.linspace(-6, 8, 500)
    density, losses = softmax(norm.logpdf(grid[:, None], [0, 2])).sum(1), []
    for _ in range(100):
        truth = rng.integers(2, size=size)
        y = np.where(np.arange(size) < mix["n_labeled"], truth, np.nan)
        fit = sp.fit(programs.two_gaussians, rng.normal(2.0 * truth)[:, None], y)
        true = softmax(norm.logpdf(grid[:, None], [0, 2]), axis=1)
        losses.append(density @ np.sum(true * np.log(true / fit.predict_proba(grid[:, None])), axis=1))
    assert 0.002 / 1.5 < np.mean(losses) < 0.002 * 1.5


def divergence(true, fitted):
    return np.mean(sum(expit(s * true) * (log_expit(s * true) - log_expit(s * fitted)) for s in (1, -1)), axis=-1)


@pytest.mark.slow
def test_logistic_regression_gets_the_labels_that_separation_costs():
    def model(x, y=None):
        w = numpyro.sample("w", dist.Normal(0.0, 10.0).expand([4]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=x @ w), obs=y)

    rng, truth = np.random.default_rng(0), np.array([0.5, 1.5, -1.0, 0.5])
    pool = np.c_[np.ones(2000), rng.normal(size=(2000, 3))]
    n = sp.fisher(model, {"w": truth}, pool).labels_needed(0.1)  # the formula says 20
    x, w = pool[rng.integers(2000, size=(2000, n))], np.zeros((2000, 4))
    y = rng.random((2000, n)) < expit(x @ truth)
    for _ in range(25):  # Newton's method
        p = expit(np.einsum("rnd,rd->rn", x, w))
        hessian = np.einsum("rn,rnd,rne->rde", p * (1 - p), x, x) + np.eye(4) / 100
        w += np.linalg.solve(hessian, (np.einsum("rn,rnd->rd", y - p, x) - w / 100)[..., None])[..., 0]
    assert divergence(pool @ truth, w @ pool.T).mean() == pytest.approx(0.1, rel=0.25)


@pytest.mark.slow
def test_a_linear_regression_gets_the_labels_of_the_exact_risk():
    def model(x, y=None):
        w = numpyro.sample("w", dist.Normal(0.0, 100.0).expand([10]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Normal(x @ w, 1.0), obs=y)

    x = np.random.default_rng(0).normal(size=(4000, 10))
    # The risk is p / 2(n - p - 1), where the formula has p / 2n and says 20.
    assert sp.fisher(model, {"w": np.ones(10)}, x).labels_needed(0.25) == pytest.approx(31, abs=3)


@pytest.mark.slow
def test_a_program_that_observes_a_function_of_x_gets_the_same_plan():
    params = {"share": 0.5, "mean": np.array([0.0, 3.0]), "scale": 1.0}
    logged = sp.fisher(lambda x, y=None: programs.two_gaussians(jnp.log(x), y), params, ONE_COLUMN + 1)
    assert logged.labels_needed(0.02, 30) == pytest.approx(reference(3.0).labels_needed(0.02, 30), rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"matrix_free": True}, {"observed": True}])
def test_other_ways_to_the_information_give_about_the_same_plan(options):
    params = {"share": 0.5, "mean": np.array([0.0, 3.0]), "scale": 1.0}
    x = np.random.default_rng(0).normal(3.0 * (np.arange(4000) % 2))[:, None]
    labels = sp.fisher(programs.two_gaussians, params, x, **options).labels_needed(0.01, 30)
    assert labels == pytest.approx(reference(3.0).labels_needed(0.01, 30), rel=0.3)


@pytest.mark.slow
def test_a_matrix_free_risk_that_did_not_converge_is_refused(monkeypatch):
    monkeypatch.setattr(krylov, "MAX_SOLVE_STEPS", 0)
    with pytest.raises(ValueError, match="ill-conditioned.*matrix_free=False"):
        reference(3.0, matrix_free=True).risk(100)


@pytest.mark.slow
def test_a_verdict_does_without_a_promise_that_did_not_converge(monkeypatch):
    monkeypatch.setattr(krylov, "MAX_SOLVE_STEPS", 0)
    monkeypatch.setattr("ssl_prob.information.summary.WIDE", 0)
    truth = np.arange(200) % 2
    x = np.random.default_rng(0).normal(3.0 * truth)[:, None]
    y = np.where(np.arange(200) < 20, truth, np.nan)
    value = sp.value(sp.fit(programs.two_gaussians, x, y), x, y)
    assert value.equivalent_labels == 20 and any("promise is unknown" in note for note in value.notes)
