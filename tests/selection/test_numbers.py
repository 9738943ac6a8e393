import numpy as np
import pandas as pd
import pytest

import ssl_prob as sp
from ssl_prob.api import select_numbers
from ssl_prob.runtime.reuse import Reusable
from ssl_prob.selection.numbers import design_of, least_variance
from ssl_prob.selection.request import Request

N = 400
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 3))
TRUTH = np.sin(2 * X[:, 0]) + X[:, 1] + 0.1 * RNG.normal(size=N)
Y = np.where(np.arange(N) < 20, TRUTH, np.nan)


@pytest.fixture(scope="module")
def fit():
    return sp.fit("auto", X, Y, numeric=True)


def test_each_row_most_lowers_the_trace_for_its_cost():
    rng = np.random.default_rng(1)
    z, weights, cost = rng.normal(size=(30, 6)), rng.uniform(1, 2, 30), rng.uniform(1, 2, 30)
    request = Request([], z, np.arange(4), np.arange(5, 30), np.array([4]), 8, cost, rng)
    rows, gains = least_variance(design_of(z, weights, z, np.ones(30)), request)

    def risk(added):
        precision = np.eye(6) + (z[:4].T * weights[:4]) @ z[:4] + z[added].T @ z[added]
        return np.trace(np.linalg.solve(precision, z.T @ z / 30))

    expected = [4]
    for _ in range(8):
        others = np.setdiff1d(np.arange(5, 30), expected)
        expected.append(max(others, key=lambda row: (risk(expected) - risk([*expected, row])) / cost[row]))
    assert rows.tolist() == expected
    np.testing.assert_allclose(gains, -np.diff([risk(expected[:k]) for k in range(10)]))


@pytest.mark.slow
def test_chosen_rows_teach_more_than_random_ones(fit):
    shared = Reusable(X)

    def error(**options):
        y = Y.copy()
        rows = sp.select(fit, shared, Y, 20, **options).indices
        y[rows] = TRUTH[rows]
        return np.mean(np.square(sp.fit("auto", shared, y, numeric=True).predict(shared) - TRUTH))

    assert error() < 0.8 * np.mean([error(strategy="random", seed=seed) for seed in range(8)])


@pytest.mark.parametrize("strategy", ["auto", "fisher", "bald", "varied", "random", lambda q: q.candidates[: q.n]])
def test_a_batch_is_of_different_open_candidates(fit, strategy):
    batch = sp.select(fit, X, Y, 8, strategy=strategy, candidates=range(10, 60), random_share=0.25)
    assert len(set(batch.indices) & set(range(20, 60))) == 8 and batch.random[-2:].all()
    assert sorted(sp.select(fit, X, Y, 50, strategy=strategy, candidates=[3, 30, 31]).indices) == [30, 31]
    assert not len(sp.select(fit, X, TRUTH, 5, strategy=strategy))


def test_a_target_and_a_cost_steer_the_rows(fit):
    assert (X[sp.select(fit, X, Y, 4, target=X[X[:, 0] > 1.2]).indices, 0] > 0.5).all()
    assert (X[sp.select(fit, X, Y, 4, cost=np.where(X[:, 0] > 0, 100.0, 1.0)).indices, 0] < 0).all()


def test_a_row_of_no_weight_is_not_chosen_and_rows_keep_their_names():
    frame = pd.DataFrame(X, index=np.arange(N) + 1000).add_prefix("x")
    weight = 1.0 * (np.arange(N) % 2)
    batch = sp.select(sp.fit("auto", frame, Y, numeric=True, sample_weight=weight), frame, Y, 9, sample_weight=weight)
    assert (batch.indices % 2 == 1).all() and (batch.index == batch.indices + 1000).all()


def test_a_large_pool_is_sampled_and_still_fills_the_batch(fit, monkeypatch):
    monkeypatch.setattr(select_numbers, "MOST_ROWS", 40)
    batch = sp.select(fit, X, Y, 30, candidates=range(300, N))
    assert len(set(batch.indices) & set(range(300, N))) == 30 and "sample" in batch.notes[0]


def test_what_does_not_suit_numbers_is_refused(fit):
    with pytest.raises(ValueError, match="does not suit"):
        sp.select(fit, X, Y, 1, strategy="margin")
    with pytest.raises(ValueError, match="quantity"):
        sp.select(fit, X, Y, 1, quantity="w")
    with pytest.raises(ValueError, match="no rows"):
        sp.select(fit, X, Y, 1, target=X[:0])
