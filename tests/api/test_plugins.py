"""A user's own strategy, and their own program as a member of "auto"."""

import pickle

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from sklearn.base import clone

import ssl_prob as sp
from ssl_prob.estimation import refits

RNG = np.random.default_rng(0)
TRUTH = np.arange(200) % 2
X = RNG.normal(size=(200, 12)) * np.where(TRUTH, 2.0, 1.0)[:, None]
Y = np.where(np.arange(200) < 24, TRUTH, np.nan)


def last(query):
    return query.candidates[::-1][: query.n]


def test_a_strategy_is_told_everything_that_select_was():
    frame, cost, seen = pd.DataFrame(X, index=np.arange(200) * 10), np.arange(1.0, 201), []

    def watched(query):
        seen.append(query)
        return last(query)

    batch = sp.select(None, frame, Y, 8, strategy=watched, candidates=range(100), cost=cost, random_share=0.5, seed=3)
    [query], drawn = seen, batch.indices[batch.random]
    assert query.X is frame and query.y is Y and (query.n, query.seed, len(drawn)) == (4, 3, 4)
    assert query.candidates.tolist() == sorted(set(range(24, 100)) - set(drawn)) and (query.cost == cost).all()
    assert batch.indices[:4].tolist() == last(query).tolist() and (batch.index == 10 * batch.indices).all()
    assert "'watched'" in repr(batch)
    built_in = sp.select(None, frame, Y, 8, candidates=range(100), random_share=0.5, seed=3)
    assert drawn.tolist() == built_in.indices[built_in.random].tolist()


@pytest.mark.parametrize("share", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("n", [0, 10, 500])
def test_a_strategy_fills_the_batch_beside_the_random_rows(n, share):
    assert len(set(sp.select(None, X, Y, n, strategy=last, random_share=share).indices)) == min(n, 176)


def test_simulate_takes_the_same_functions():
    curves = sp.simulate(sp.models.gaussian(), X, TRUTH, X, TRUTH, [10, 20], strategies=[last, "random"], runs=1)
    assert set(curves.table().columns.unique(0)) == {"last", "random"}
    with pytest.raises(ValueError, match="Two strategies have one name"):
        sp.simulate(sp.models.gaussian(), X, TRUTH, X, TRUTH, [10], strategies=[lambda q: 1, lambda q: 2])


@pytest.mark.parametrize("answer", [[30, 30], [0, 30], [30], [30.0, 31.0], [30, -1], [30, 200], None, [True, False]])
def test_a_strategy_that_breaks_its_contract_is_told_so(answer):
    with pytest.raises(ValueError, match="must return 2 different unlabeled positions"):
        sp.select(None, X, Y, 2, strategy=lambda query: answer)


def spreads(x, y=None, width=1.0):
    scale = numpyro.sample("scale", dist.LogNormal(jnp.zeros(2), width).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
        numpyro.sample("x", dist.Normal(0.0, scale[y][:, None]).expand(x.shape).to_event(1), obs=x)


def firm(x, y=None):
    spreads(x, y, 0.1)


def by_group(x, y=None):
    """Takes the last column as codes, where the built-in members take indicators."""
    effect = numpyro.sample("effect", dist.Normal(jnp.zeros(3), 3.0).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=effect[x[:, -1].astype(int)]), obs=y)


def regression(x, y=None):
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Normal(x[:, 0] * numpyro.param("slope", 1.0)), obs=y)


@pytest.mark.slow
def test_a_right_program_leads_the_blend_and_is_saved_with_it(tmp_path):
    fit = sp.fit("auto", X, Y, members={"wide": spreads, "firm": firm})
    assert fit.stop_reason.startswith("logistic: The objective stopped improving")
    assert fit.names[-2:] == ("wide", "firm") and fit.weights[-2:].sum() > 0.5
    assert np.allclose(fit.members[-2].params["scale"], sp.fit(spreads, X, Y).params["scale"])
    assert np.mean(fit.predict(X) == TRUTH) > max(0.9, np.mean(sp.fit("auto", X, Y).predict(X) == TRUTH))
    assert sp.value(fit, X, Y).accuracy.estimate > 0.8 and len(sp.select(fit, X, Y, 3)) == 3

    fit.save(path := tmp_path / "blend.sslprob")
    for again in (
        sp.load(path, [firm, spreads]),
        sp.load(path, {"a": firm, "b": spreads}),
        pickle.loads(pickle.dumps(fit)),
    ):
        assert [member.model for member in again.members[-2:]] == [spreads, firm]
        assert again.stop_reason == fit.stop_reason
        assert np.allclose(again.predict_proba(X), fit.predict_proba(X))
    with pytest.raises(sp.ProgramError, match="your own program 'spreads'"):
        sp.load(path)
    with pytest.raises(sp.ProgramError, match="this is another"):
        sp.load(path, [by_group])


@pytest.mark.slow
def test_a_member_sees_the_columns_as_it_would_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(refits, "MOST_ROWS", 120)
    frame = pd.DataFrame(X[:, :2]).add_prefix("x").assign(group=np.where(TRUTH, "b", RNG.choice(["a", "c"], 200)))
    fit = clone(sp.Classifier(members=[by_group])).fit(frame, Y).fit_
    assert fit.members[-1].n_unlabeled == 96 and fit.n_unlabeled == 176
    assert np.allclose(fit.members[-1].params["effect"], sp.fit(by_group, frame, Y).params["effect"], atol=1e-4)
    assert sp.value(fit, frame, Y).accuracy.estimate > 0.9 and len(sp.select(fit, frame, Y, 3)) == 3
    fit.save(tmp_path / "blend")
    assert np.allclose(sp.load(tmp_path / "blend", by_group).predict_proba(frame), fit.predict_proba(frame))


@pytest.mark.parametrize(
    ("model", "members", "message"),
    [
        (spreads, [firm], 'Pass model="auto"'),
        ("auto", [spreads, spreads], "have one name"),
        ("auto", [regression], "regression is a regression"),
        ("auto", ["logistic"], "program"),
    ],
)
def test_members_that_cannot_be_blended_are_refused(model, members, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sp.fit(model, X, Y, members=members)
