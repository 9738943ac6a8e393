"""The matrix-free solvers against dense linear algebra."""

import numpy as np
import pytest

from ssl_prob.information import krylov

SIZE = 60
RNG = np.random.default_rng(0)
ROTATION, PROBES = np.linalg.qr(RNG.normal(size=(SIZE, SIZE)))[0], RNG.choice([-1.0, 1.0], (4, 3, SIZE))
UNITS = np.logspace(-4, 4, SIZE)


def with_spectrum(values):
    return ROTATION * values @ ROTATION.T


def operator(matrix):
    return lambda v: v @ matrix


def forms(matrix, z):
    return np.einsum("...i,ij,...j", z, np.linalg.inv(matrix), z)


def test_the_diagonal_of_a_diagonal_operator_is_exact():
    entries = np.r_[0.0, UNITS[1:] ** 2]
    np.testing.assert_allclose(krylov.diagonal(operator(np.diag(entries)), (3, SIZE)), entries, rtol=1e-12)


@pytest.mark.parametrize("batch", [1, 3])
def test_the_diagonal_of_any_other_undoes_its_units(batch):
    matrix = with_spectrum(np.linspace(1, 10, SIZE)) * np.outer(UNITS, UNITS)
    scale = np.sqrt(krylov.diagonal(operator(matrix), (batch, SIZE)))
    assert np.linalg.cond(matrix / np.outer(scale, scale)) < 100  # from 1e16


@pytest.mark.parametrize(("condition", "tol", "error"), [(10, 1e-4, 1e-4), (1e3, 1e-4, 2e-3), (1e3, 1e-8, 1e-5)])
def test_conjugate_gradients_give_the_form_of_the_dense_inverse(condition, tol, error):
    plain = with_spectrum(np.geomspace(1, condition, SIZE))
    matrix, b = plain * np.outer(UNITS, UNITS), PROBES[0] * UNITS
    x, converged = krylov.solve(operator(matrix), np.diag(matrix), b, tol)
    assert converged
    np.testing.assert_allclose(np.sum(x * b, 1), forms(plain, PROBES[0]), rtol=error)
    np.testing.assert_allclose(x * UNITS, np.linalg.solve(plain, PROBES[0].T).T, atol=3 * error**0.5)


def test_a_singular_system_is_solved_where_it_has_a_solution():
    matrix = with_spectrum(np.r_[np.zeros(10), np.linspace(1, 5, SIZE - 10)])
    matrix[0] = matrix[:, 0] = 0
    b = np.r_[PROBES[0] @ matrix, np.zeros((1, SIZE))]
    x, converged = krylov.solve(operator(matrix), np.diag(matrix), b, 1e-12)
    assert converged
    np.testing.assert_allclose(x @ matrix, b, atol=1e-5)


@pytest.mark.parametrize("condition", [1e4, 1e5, 1e6])
def test_an_ill_conditioned_solve_converges_and_is_close(condition):
    matrix = with_spectrum(np.geomspace(1, condition, SIZE))
    x, converged = krylov.solve(operator(matrix), np.diag(matrix), PROBES[0])
    assert converged
    assert np.vdot(x, PROBES[0]) == pytest.approx(forms(matrix, PROBES[0]).sum(), rel=0.01)


@pytest.mark.parametrize("condition", [1e10, 1e12])
def test_a_solve_that_ends_far_off_says_so(condition):
    matrix = with_spectrum(np.geomspace(1, condition, SIZE))
    x, converged = krylov.solve(operator(matrix), np.diag(matrix), PROBES[0])
    assert np.vdot(x, PROBES[0]) < 0.9 * forms(matrix, PROBES[0]).sum()
    assert not converged


def test_a_solve_that_runs_out_of_steps_says_so(monkeypatch):
    monkeypatch.setattr(krylov, "MAX_SOLVE_STEPS", 5)
    assert not krylov.solve(operator(with_spectrum(np.geomspace(1, 1e3, SIZE))), np.ones(SIZE), PROBES[0])[1]


@pytest.mark.parametrize("shares", [np.zeros(SIZE), np.full(SIZE, 0.5), np.linspace(0, 0.95, SIZE)])
def test_the_resolvent_of_an_exact_loss_is_the_dense_one(shares):
    root = np.diag(np.linspace(1, 3, SIZE)) + 0.05
    whole, lost = root @ root.T, root @ with_spectrum(shares) @ root.T
    found, bias = krylov.resolvent(operator(np.linalg.inv(whole)), [operator(lost)] * 4, list(PROBES), 0.95)
    np.testing.assert_allclose(found, forms(whole - lost, PROBES).mean(1), rtol=2e-3)
    assert bias < 1e-9


def test_a_loss_above_its_ceiling_is_held_to_it():
    shares = np.resize([0.1, 0.5, 1.3], SIZE)
    found, _ = krylov.resolvent(lambda v: v, [operator(with_spectrum(shares))] * 4, list(PROBES), 0.9)
    np.testing.assert_allclose(found, forms(with_spectrum(1 - np.minimum(shares, 0.9)), PROBES).mean(1), rtol=1e-6)


@pytest.mark.parametrize("rows", [60, 6000], ids=["series", "Lanczos"])
def test_the_resolvent_of_a_sampled_loss_is_within_its_stated_bias(rows):
    shares, rng = np.linspace(0.2, 0.6, SIZE), np.random.default_rng(1)
    samples = rng.normal(size=(8, rows, SIZE)) * np.sqrt(shares / rows)
    probes = rng.choice([-1.0, 1.0], (8, 50, SIZE))
    found, bias = krylov.resolvent(lambda v: v, [operator(s.T @ s) for s in samples], list(probes), 0.99)
    exact = np.sum(1 / (1 - shares))
    assert abs(found.mean() - exact) < bias + 3 * found.std(ddof=1) / 8**0.5 < 0.3 * exact
