"""Refits that share the fit's curvature, against those that measure their own."""

import numpy as np
import pytest

import ssl_prob as sp
from models.student_t import student_t
from ssl_prob.estimation.refits import folds_of
from ssl_prob.inference.learner import Folds
from ssl_prob.inference.objective import Objective
from ssl_prob.runtime.precision import in_float64


@pytest.mark.parametrize("weight", [1.0, 0.0])
def test_a_shared_metric_gives_the_same_predictions_from_far_fewer_evaluations(weight, monkeypatch):
    truth = np.arange(200) % 2
    X = (np.random.default_rng(0).standard_t(4, (200, 4)) + truth[:, None]) * [1e-3, 1, 1, 1e4]
    y = np.where(np.arange(200) < 24, truth, np.nan)
    fit = sp.fit(student_t, X, y)
    labels = fit.labels(y, len(y))
    folds = Folds(folds_of(labels.codes), np.arange(len(y)))
    calls = []
    evaluate = Objective.__call__
    monkeypatch.setattr(Objective, "__call__", lambda self, u: calls.append(1) or evaluate(self, u))

    @in_float64
    def held_out(**changes):
        calls.clear()
        learner = fit.learner(fit.pool(X)).weighted(weight)._replace(**changes)
        return np.exp(np.concatenate([job() for job in learner.held_out_jobs(labels, folds)])), len(calls)

    shared, few = held_out()
    own, many = held_out(fitted=None)
    np.testing.assert_allclose(shared, own, atol=0.01)
    assert few < many / 2
