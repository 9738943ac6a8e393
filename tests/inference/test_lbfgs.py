"""L-BFGS by itself, against closed forms and SciPy."""

import jax
import numpy as np
import optax
import pytest
from scipy.optimize import linprog, minimize, rosen, rosen_der
from scipy.special import expit
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

from ssl_prob.inference.solver import Stop
from ssl_prob.inference.solvers import bfgs, lbfgs
from ssl_prob.runtime.precision import in_float64


@in_float64
def maximise(function, start, max_steps=2000, tol=1e-13, **options):
    start = np.asarray(start, float)
    with np.errstate(all="ignore"):
        return lbfgs.maximise(function, start, np.ones_like(start), max_steps, tol, **options)


def quadratic(size, decades):
    """A bowl with correlated coordinates, whose units span so many decades. Also its top, and those units."""
    rng = np.random.default_rng(size)
    root, unit = rng.normal(size=(size, 2 * size)), np.logspace(-decades / 2, decades / 2, size)
    curvature, top = root @ root.T / size / np.outer(unit, unit), unit * rng.normal(size=size)
    return lambda u: (-(u - top) @ curvature @ (u - top) / 2, curvature @ (top - u)), top, unit


def valley(u):
    return -rosen(u), -rosen_der(u)


@pytest.mark.parametrize("decades", [0, 12])
@pytest.mark.parametrize("size", [4, lbfgs.SMALL + 2])
def test_a_quadratic_is_maximised_whatever_its_units(size, decades):
    function, top, unit = quadratic(size, decades)
    found = maximise(function, np.zeros(size))
    assert found.converged and len(found.history) < 200
    np.testing.assert_allclose(found.params / unit, top / unit, atol=1e-5)


def test_a_dense_metric_whitens_the_curvature():
    function, _, _ = quadratic(4, 6)
    metric = lbfgs.measure(function, np.zeros(4), np.ones(4), dense=True)
    curvature = np.array([function(np.zeros(4))[1] - function(axis)[1] for axis in metric.T]) @ metric
    assert 0.3 < np.linalg.eigvalsh(curvature).min() <= np.linalg.eigvalsh(curvature).max() < 1.01


def test_a_curved_valley_is_followed_about_as_fast_as_scipy_does():
    start = [-1.2, 1.0]
    found, peer = maximise(valley, start), minimize(rosen, start, jac=rosen_der, method="L-BFGS-B", tol=1e-13)
    assert found.converged and len(found.history) < 2 * peer.nit
    np.testing.assert_allclose(found.params, [1, 1], atol=1e-6)


@pytest.mark.parametrize("strongly_concave", [False, True])
def test_penalised_logistic_regression_is_scipys(strongly_concave):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 4)) * [1, 30, 0.03, 1] + [0, 0, 0, 5]

    def function(w):
        return -np.logaddexp(0, -x @ w).sum() - w @ w / 2, x.T @ np.exp(-np.logaddexp(0, x @ w)) - w

    peer = minimize(lambda w: -function(w)[0], np.zeros(4), jac=lambda w: -function(w)[1], tol=1e-10)
    found = maximise(function, np.zeros(4), strongly_concave=strongly_concave)
    assert found.converged
    np.testing.assert_allclose(found.params, peer.x, atol=1e-5)


def test_a_maximum_on_kinks_is_the_soft_threshold():
    centre = np.array([3.0, 0.5, -0.2, -2.0])
    found = maximise(lambda u: (-np.sum((u - centre) ** 2 / 2 + np.abs(u)), centre - u - np.sign(u)), np.ones(4))
    np.testing.assert_allclose(found.params, [2, 0, 0, -1], atol=1e-4)


def test_a_function_with_no_curvature_reaches_the_median():
    x = np.random.default_rng(0).normal(size=(21, 4)) + [0, 10, -100, 1000]
    found = maximise(lambda u: (-np.abs(x - u).sum(), np.sign(x - u).sum(0)), np.zeros(4))
    assert found.converged
    np.testing.assert_allclose(found.params, np.median(x, 0), atol=1e-4)


@pytest.mark.parametrize("start", [1e-6, 1.0, 1e3])
def test_steps_into_a_region_of_nan_are_taken_back(start):
    counts, tried = np.array([1e-2, 1.0, 5.0, 300.0]), []

    def function(u):
        tried.append(np.sum(counts * np.log(u) - u))
        return tried[-1], counts / u - 1

    found = maximise(function, np.full(4, start))
    assert found.converged and np.isfinite(found.history).all()
    assert start < 1 or np.isnan(tried).any()
    np.testing.assert_allclose(found.params, counts, rtol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        lambda u: (np.nan, np.zeros(4)),
        lambda u: (-np.inf, np.zeros(4)),
        lambda u: (u[0] - np.linalg.norm(u) / 2 - u @ u, np.eye(4)[0] - u / np.linalg.norm(u) / 2 - 2 * u),
    ],
    ids=["NaN", "impossible", "no gradient"],
)
def test_a_climb_that_cannot_start_does_not_claim_a_maximum(function):
    assert not maximise(function, np.zeros(4), max_steps=300).converged


@pytest.mark.parametrize("tol", [0, 1e-9])
def test_the_history_holds_the_steps_that_were_taken_and_no_others(tol):
    start = np.array([-1.2, 1.0])
    whole = maximise(valley, start, 500, tol)
    assert whole.converged and len(whole.history) < 200 and np.diff(whole.history).min() > 0
    assert whole.history[-1] == valley(whole.params)[0]
    for steps in (0, 1, 7):
        part = maximise(valley, start, steps, tol)
        assert not part.converged and part.history == whole.history[: steps + 1]
        assert part.history[-1] == valley(part.params)[0]


def test_a_function_without_a_bound_has_no_maximum():
    assert not maximise(lambda u: (u.sum(), np.ones(2)), [0.0, 0.0]).converged


def test_a_start_on_a_kink_is_not_taken_for_the_top():
    """A lasso on columns in their own units, from zero."""
    x, y = load_breast_cancer(return_X_y=True)

    def lasso(w):
        logits = x @ w
        value = y @ logits - np.logaddexp(0, logits).sum() - np.abs(w).sum()
        return value, x.T @ (y - expit(logits)) - np.where(w >= 0, 1, -1)

    exact = LogisticRegression(l1_ratio=1, solver="liblinear", fit_intercept=False, tol=1e-6, max_iter=10**5).fit(x, y)
    found = maximise(lasso, np.zeros(30), tol=1e-9)
    assert found.history[-1] > lasso(exact.coef_[0])[0] - 0.01 and (np.diff(found.history) >= 0).all()


def deviations(size, decades=0):
    """Least absolute deviations, and its maximum by linear programming."""
    rng = np.random.default_rng(size)
    x = rng.normal(size=(300, size)) * np.logspace(-decades, decades, size) + 1
    y = x @ rng.normal(size=size) + rng.laplace(size=300)
    best = linprog(-y, A_eq=x.T, b_eq=np.zeros(size), bounds=(-1, 1)).fun
    return lambda w: (-np.abs(y - x @ w).sum(), x.T @ np.sign(y - x @ w)), best


@pytest.mark.parametrize(("size", "decades"), [(1, 0), (4, 0), (4, 2), (20, 0)])
def test_kinks_that_tie_coordinates_together_are_followed_to_the_top(size, decades):
    function, best = deviations(size, decades)
    found = maximise(function, np.zeros(size), tol=1e-9)
    assert found.converged and found.history[-1] == pytest.approx(best, abs=1e-4)


def test_a_stall_on_kinks_too_many_to_follow_is_reported(monkeypatch):
    monkeypatch.setattr(bfgs, "MAX_PARAMETERS", 3)
    function, best = deviations(4, 2)
    found = maximise(function, np.zeros(4), tol=1e-9)
    assert found.history[-1] < best and (found.converged, found.reason) == (False, Stop.KINK)


def test_the_directions_are_those_of_optax():
    rng = np.random.default_rng(0)
    root = rng.normal(size=(6, 6))
    theirs, memory, last = optax.scale_by_lbfgs(memory_size=20), (), None
    with jax.enable_x64(True):
        state = theirs.init(np.zeros(6))
        for z in rng.normal(size=(5, 6)):
            gradient = -root @ root.T @ z
            if last is not None:
                step, change = z - last[0], last[1] - gradient
                memory += (lbfgs.Secant(step, change, step @ change),)
            last = z, gradient
            descent, state = theirs.update(-gradient, state, z)
            np.testing.assert_allclose(lbfgs._direction(gradient, memory), -descent, rtol=1e-10)
