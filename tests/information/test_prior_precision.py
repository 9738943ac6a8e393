"""The prior's precision against closed forms, as a matrix and as an operator."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import ssl_prob as sp
from ssl_prob.information import curvature
from ssl_prob.information.scores import point_at
from ssl_prob.program.checks.bind import bind
from ssl_prob.program.prior import prior_of
from ssl_prob.program.reading.read import read
from ssl_prob.runtime.precision import in_float64
from ssl_prob.selection import spaces
from ssl_prob.selection.probes import prior_times
from tests import programs

X, W = programs.blobs(k=2)[0], np.array([0.5, -3.0, 2.0])


def with_prior(prior):
    def model(x, y=None):
        w = prior()
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=x @ w), obs=y)

    return model


def independent(make):
    return with_prior(lambda: numpyro.sample("w", make().expand([3]).to_event(1)))


def hierarchical():
    return numpyro.sample("w", dist.Normal(0.0, numpyro.sample("s", dist.Exponential(1.0))).expand([3]).to_event(1))


@in_float64
def both_forms(model, params, n_classes=2):
    program = read(model, 3, n_classes)
    point = point_at(prior_of(program, X), bind(program, X).path, {k: np.asarray(v, float) for k, v in params.items()})
    operator = prior_times(curvature.prior_curvature(point), point.u, np.eye(len(point.u)))
    return curvature.prior_precision(point), np.asarray(operator)


COUPLED = np.array([[2.0, 0.5, 0.0], [0.5, 1.0, 0.0], [0.0, 0.0, 4.0]])


@pytest.mark.parametrize(
    ("model", "w", "expected"),
    [
        (with_prior(lambda: numpyro.sample("w", dist.MultivariateNormal(0.0, precision_matrix=COUPLED))), W, COUPLED),
        # A Cauchy's log density curves by 2 (1 - w²) / (1 + w²)², which is negative in its tails.
        (independent(lambda: dist.Cauchy(0.0, 1.0)), W, np.diag([0.96, 0.0, 0.0])),
        # (a - 1) / w² on the site's own scale, times (dw / du)² = w².
        (independent(lambda: dist.Gamma(jnp.array([3.0, 0.5, 1.0]), 2.0)), np.abs(W), np.diag([2.0, 0.0, 0.0])),
    ],
    ids=["normal", "heavy tails", "positive"],
)
def test_both_forms_have_the_closed_form(model, w, expected):
    for found in both_forms(model, {"w": w}):
        np.testing.assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("most", [512, 0], ids=["written out", "Lanczos"])
def test_a_scale_over_weights_loses_its_one_negative_eigenvalue(most, monkeypatch):
    """Scaled to a unit diagonal, P = [[1, b], [b, I]], whose eigenvalues are 1 and 1 ± |b|."""
    monkeypatch.setattr(curvature, "MAX_COUPLED", most)
    s = 1.5
    p = np.block([[3 * W @ W / s**4 - 3 / s**2, -2 * W / s**3], [-2 * W[:, None] / s**3, np.eye(3) / s**2]])
    unit = np.sqrt(np.diag(p))
    b = (p / np.outer(unit, unit))[0, 1:]
    length, jacobian = np.linalg.norm(b), np.diag([s, 1, 1, 1])
    assert length > 1
    axis = unit * np.r_[1, -b / length] / np.sqrt(2)
    for found in both_forms(with_prior(hierarchical), {"s": s, "w": W}):
        np.testing.assert_allclose(found, jacobian @ (p + (length - 1) * np.outer(axis, axis)) @ jacobian, atol=1e-9)


def test_the_operator_of_a_covariance_is_the_matrix():
    spread = np.array([[9.0, 1.0, 0.0], [1.0, 0.5, 0.0], [0.0, 0.0, 0.01]])  # far enough out to curve the wrong way
    model = sp.models.gaussian("tied")
    shapes = read(model, 3, 2).parameters
    params = {name: {(2,): [0.3, 0.7], (2, 3): X[:2], (3, 3): spread}[shape] for name, shape in shapes.items()}
    matrix, operator = both_forms(model, params)
    np.testing.assert_allclose(operator, matrix, atol=1e-8 * np.abs(matrix).max())
    assert np.linalg.eigvalsh(matrix)[0] == pytest.approx(0, abs=1e-9)


def test_a_wide_selection_clips_a_heavy_tail_as_a_narrow_one_does(monkeypatch):
    def model(x, y=None):
        w = numpyro.sample("w", dist.StudentT(3.0, 0.0, 0.3).expand([3]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=(jnp.arcsinh(x) * w).sum(1)), obs=y)

    x, _, y = programs.blobs(k=2, n_labeled=40)
    fit = sp.fit(model, x, y)
    assert np.abs(fit.params["w"]).max() > 0.3 * np.sqrt(3)  # beyond the point of inflection
    narrow = sp.select(fit, x, y, 5, strategy="fisher")
    monkeypatch.setattr(spaces, "MAX_PRIMAL", 0)
    np.testing.assert_allclose(sp.select(fit, x, y, 5, strategy="fisher").gains, narrow.gains, rtol=1e-4)
