"""The driver by itself, and the contract that every solver keeps under it."""

import functools

import jax
import numpy as np
import optax
import pytest
from scipy.optimize import rosen, rosen_der
from scipy.special import logsumexp

import ssl_prob as sp
from ssl_prob.inference import margin, shares
from ssl_prob.inference.estimate import Settings, weighted
from ssl_prob.inference.solver import Step, Stop, solve
from ssl_prob.inference.solvers import em, lbfgs
from ssl_prob.inference.solvers.map import Minibatch
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program.checks.bind import bind
from ssl_prob.program.prior import prior_of
from ssl_prob.program.reading.read import read
from ssl_prob.runtime.precision import in_float64
from tests import programs

RNG = np.random.default_rng(0)
TRUTH = np.arange(64) % 2
X = RNG.normal(size=(64, 1)) + 3 * TRUTH[:, None]
Y = np.where(np.arange(64) < 16, TRUTH, -1)
LOGITS = 5 * RNG.normal(size=(3, 64))
ADAM = optax.adam(0.1)


@functools.cache
def mixture():
    program = read(programs.two_gaussians, 1, 2)
    objective = weighted(prior_of(program, X), bind(program, X, training=True), Likelihoods(Y), Settings())
    start = {"share": np.array(0.4), "mean": np.array([1.0, 2.0]), "scale": np.array(2.0)}
    return objective, start, lambda params: objective.expect(params)[0]


def valley(u):
    return -rosen(u), -rosen_der(u)


def case_of(name):
    """A solver, a start, and the objective as a plain function of the parameters."""
    if name == "EM":
        return em.EM(mixture()[0], 1e-9), *mixture()[1:]
    if name == "minibatch":
        return Minibatch(mixture()[0], ADAM, 16, 1e-6, np.random.default_rng(0)), *mixture()[1:]
    if name == "L-BFGS":
        return lbfgs.LBFGS(valley, np.ones(2), 1e-12), np.array([-1.2, 1.0]), lambda u: -rosen(u)
    if name == "one round":
        return lbfgs.Round(valley, np.ones(2), 1e-12), np.array([-1.2, 1.0]), lambda u: -rosen(u)
    if name == "shares":
        wanted = np.array([0.7, 0.2, 0.1])
        solver = shares.DampedNewton(LOGITS, wanted)
        return solver, np.zeros(3), lambda b: wanted @ b - logsumexp(LOGITS + b[:, None], 0).mean()
    sign = 2.0 * TRUTH - 1
    return (
        margin.Newton(X, sign, np.ones(64), 1e-10),
        margin.Hyperplane(np.zeros(1), 0.0),
        lambda plane: -plane.w @ plane.w / 2 - np.sum(np.maximum(1 - sign * plane.decision_function(X), 0) ** 2),
    )


every_solver = pytest.mark.parametrize("name", ["EM", "minibatch", "L-BFGS", "one round", "shares", "margin"])


@every_solver
@in_float64
def test_a_solver_reaches_a_maximum_and_says_so(name):
    solver, start, objective = case_of(name)
    found = solve(solver, start, 2000)
    assert found.converged is True and found.reason is Stop.CONVERGED and 2 < found.steps < 2000
    assert found.history[0] == pytest.approx(objective(start))
    assert max(found.history) == pytest.approx(objective(found.params), abs=1e-9)
    assert jax.tree.structure(found.params) == jax.tree.structure(start)
    for nudge in (0.9, 1.1):
        assert objective(jax.tree.map(functools.partial(np.multiply, nudge), found.params)) < max(found.history)


@every_solver
@pytest.mark.parametrize("steps", [0, 1, 2])
@in_float64
def test_a_limit_cuts_the_same_run_short(name, steps):
    whole, (solver, start, objective) = solve(*case_of(name)[:2], 2000), case_of(name)
    part = solve(solver, start, steps)
    assert part.converged is False and part.reason is Stop.MAX_STEPS
    assert part.history == whole.history[: steps + 1]
    assert max(part.history) == pytest.approx(objective(part.params))


@every_solver
@in_float64
def test_a_start_that_is_not_finite_takes_no_step(name):
    solver, start, _ = case_of(name)
    with np.errstate(all="ignore"):
        found = solve(solver, jax.tree.map(lambda value: value * np.nan, start), 10)
    assert (found.converged, found.reason, found.steps) == (False, Stop.NOT_FINITE, 0)


class Scripted:
    """Its state is the number of calls so far."""

    def __init__(self, *steps):
        self.steps = steps

    def init(self, params):
        return 0, 0.0

    def step(self, state):
        return Step(state + 1, *self.steps[state])

    def params(self, state):
        return state


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([(None,), (1.0,), (None,), (2.0,), (3.0,)], (4, [0, 1, 2], False, Stop.MAX_STEPS)),
        ([(1.0, True), (1.0, True), (1.0, True)], (2, [0, 1, 1], True, Stop.MAX_STEPS)),
        ([(1.0,), (1.0, True, Stop.CONVERGED)], (2, [0, 1, 1], True, Stop.CONVERGED)),
        ([(None, False, Stop.NO_IMPROVEMENT)], (1, [0], False, Stop.NO_IMPROVEMENT)),
        ([(np.inf, True, Stop.CONVERGED)], (1, [0, np.inf], False, Stop.NOT_FINITE)),
    ],
    ids=["refused steps", "tol=0", "on the last step", "stuck", "infinite"],
)
def test_the_driver_counts_only_steps_taken_and_gives_the_reason(steps, expected):
    assert solve(Scripted(*steps), None, 2) == expected


@in_float64
def test_lbfgs_tells_an_unbounded_function_from_a_missing_gradient():
    with np.errstate(all="ignore"):
        unbounded = lbfgs.maximise(lambda u: (u.sum(), np.ones(2)), np.zeros(2), np.ones(2), 2000, 1e-9)
        kinked = lbfgs.maximise(lambda u: (0.0, u * np.nan), np.zeros(2), np.ones(2), 2000, 1e-9)
    assert (unbounded.reason, kinked.reason) == (Stop.UNBOUNDED, Stop.NOT_FINITE)


def test_the_warning_gives_the_reason_and_the_argument():
    with pytest.warns(sp.FitWarning, match=f"after 1 steps without converging. {Stop.MAX_STEPS} Raise max_steps"):
        sp.fit(programs.two_gaussians, X, np.where(Y < 0, np.nan, Y), max_steps=1)
