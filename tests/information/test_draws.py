"""On the general path, draws are spent by the error that is wanted."""

import numpy as np

import ssl_prob as sp
from models.student_t import student_t
from ssl_prob.information import expectation

X = np.random.default_rng(0).normal(size=(200, 4))


def params(apart):
    loc = np.outer([0, apart], np.ones(4))
    return {"share": np.array([0.4, 0.6]), "loc": loc, "scale": np.ones(4), "extra_df": 20.0}


def test_a_harder_expectation_gets_more_draws_and_both_match_many_more(monkeypatch):
    counts = []
    drawn = expectation.drawn
    monkeypatch.setattr(expectation, "drawn", lambda point, x, n, rng: counts.append(n) or drawn(point, x, n, rng))
    spent = []
    for apart in (0.5, 2.5):
        counts.clear()
        info = sp.fisher(student_t, params(apart), X)
        risk, error = info.risk(100, 0), info.risk_error(100, 0)
        spent.append(sum(counts))
        exact = sp.fisher(student_t, params(apart), X, draws=2**17, seed=1)
        assert abs(risk - exact.risk(100, 0)) < 4 * np.hypot(error, exact.risk_error(100, 0)) < 0.15 * risk
    assert spent[0] < spent[1] <= 2**16


def test_the_verbs_share_their_first_draws_and_no_result_depends_on_that(monkeypatch):
    y = np.where(np.arange(200) < 30, np.arange(200) % 2, np.nan)
    rows = X + np.arange(200)[:, None] % 2
    fit = sp.fit(student_t, rows, y)
    alone = sp.select(fit, rows, y, 5).gains
    other = sp.fisher(student_t, params(0.5), rows).risk(100, 0)
    own = sp.fisher(student_t, fit.params, rows)
    assert own.risk(100, 0) != other
    assert own.risk(100, 0) != sp.fisher(student_t, fit.params, rows, seed=1).risk(100, 0)
    assert own.risk(100, 0) == sp.fisher(student_t, fit.params, rows).risk(100, 0)
    monkeypatch.delattr(expectation, "drawn")
    np.testing.assert_array_equal(sp.select(fit, rows, y, 5).gains, alone)
