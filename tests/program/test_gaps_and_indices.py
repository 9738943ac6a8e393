"""JAX makes up a value for a gap that is cast or compared, and for an index out of range. No result rests on one."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.special import expit

import ssl_prob as sp
from tests import programs

rng = np.random.default_rng(0)
TRUTH = rng.integers(2, size=3000)
RIGHT = np.array([0.9, 0.8, 0.7])
VOTES = np.where(rng.random((3000, 3)) < RIGHT, TRUTH[:, None], 1.0 - TRUTH[:, None])
VOTES[rng.random(VOTES.shape) < 0.3] = np.nan
Y = np.where(np.arange(3000) < 300, TRUTH, np.nan)


def annotators(observed, distribution=lambda p: dist.Bernoulli(p), seen=lambda x: True):
    def program(x, y=None):
        right = numpyro.sample("right", dist.Beta(2.0, 2.0).expand([3]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
            votes = distribution(jnp.where(y[:, None], right, 1 - right))
            numpyro.sample("votes", (votes if seen(x) is True else votes.mask(seen(x))).to_event(1), obs=observed(x))

    return program


def categorical(p):
    return dist.Categorical(jnp.stack([1 - p, p], -1))


def cast(x):
    return x.astype(int)


@pytest.mark.slow
@pytest.mark.parametrize(
    "program",
    [
        annotators(cast),
        annotators(cast, categorical),
        annotators(cast, categorical, lambda x: ~jnp.isnan(x)),
        annotators(cast, seen=lambda x: x >= 0),
        annotators(lambda x: jnp.where(x == -999, 0.0, x)),
    ],
)
def test_missing_votes_are_integrated_out(program):
    expected = sp.fit(annotators(lambda x: x), VOTES, Y, tol=1e-13).params["right"]
    np.testing.assert_allclose(expected, RIGHT, atol=0.03)
    np.testing.assert_allclose(sp.fit(program, VOTES, Y, tol=1e-13).params["right"], expected, atol=1e-5)


@pytest.mark.slow
def test_a_gap_that_the_program_fills_stays_filled():
    ours = sp.fit(annotators(lambda x: cast(jnp.where(jnp.isnan(x), 0, x))), VOTES, TRUTH).params["right"]
    np.testing.assert_allclose(ours, ((np.nan_to_num(VOTES) == TRUTH[:, None]).sum(0) + 1) / 3002, rtol=1e-6)


@pytest.mark.parametrize(
    "observed", [lambda x: x > 0.5, lambda x: x == 1, lambda x: x.astype(bool), lambda x: 1 - cast(x)]
)
def test_a_gap_that_cannot_be_put_back_is_named(observed):
    votes = pd.DataFrame({"ann": 1.0, "bo": [0, 1, np.nan, 1], "cy": 0.0})
    with pytest.raises(ValueError, match="row 2 of X, column 'bo' has a gap"):
        sp.fit(annotators(observed), votes, [0, 1, 0, None])


def by_site(pick):
    def program(x, y=None):
        slope = numpyro.sample("slope", dist.Normal(0.0, 1.0))
        effect = numpyro.sample("effect", dist.Normal(0.0, 1.0).expand([3]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=slope * x[:, 0] + pick(effect, x[:, 1])), obs=y)

    return program


INDEXED = by_site(lambda effect, site: effect[cast(site)])
CLINIC = pd.DataFrame({"dose": rng.normal(size=60), "site": np.arange(60.0) % 3})


def with_site(value):
    return CLINIC.assign(site=CLINIC["site"].where(CLINIC.index != 41, value))


@pytest.mark.slow
@pytest.mark.parametrize(
    "program",
    [
        INDEXED,
        by_site(lambda effect, site: jnp.take(effect, cast(site))),
        by_site(lambda effect, site: jax.lax.map(lambda one: effect[cast(one)], site)),
        by_site(lambda effect, site: jax.lax.cond(effect[0] < 9, lambda: effect[cast(site)], lambda: 0 * site)),
    ],
)
def test_a_site_without_an_effect_is_named_at_fitting_and_at_prediction(program):
    fit = sp.fit(program, CLINIC, TRUTH[:60])
    for value, cause in [(99, "holds 99"), (3, "holds 3"), (-1, "holds -1"), (np.nan, "has a gap")]:
        for verb in (fit.predict_proba, lambda rows: sp.fit(program, rows, TRUTH[:60])):
            with pytest.raises(ValueError, match=f"row 41 of X, column 'site' {cause}"):
                verb(with_site(value))


def test_a_name_that_was_not_seen_and_a_sparse_row_are_named():
    names = CLINIC.assign(site=np.resize(["north", "south", "west"], 60))
    with pytest.raises(ValueError, match="column 'site' has a gap, or a category that was not seen"):
        sp.fit(INDEXED, names, TRUTH[:60]).predict(pd.DataFrame({"dose": [1.0], "site": ["east"]}))
    with pytest.raises(ValueError, match="row 41 of X, column 1 holds 7"):
        sp.fit(INDEXED, csr_array(with_site(7).to_numpy()), TRUTH[:60])


@pytest.mark.parametrize(
    "pick",
    [
        lambda effect, site: jnp.where(jnp.isnan(site) | (site > 2), 0.0, effect[cast(site)]),
        lambda effect, site: effect.at[cast(jnp.nan_to_num(site, nan=3))].get(mode="fill", fill_value=0.0),
        lambda effect, site: (site[:, None] == jnp.arange(3)) @ effect,
    ],
)
def test_a_program_may_say_what_an_unknown_site_means(pick):
    fit = sp.fit(by_site(pick), CLINIC, TRUTH[:60])
    p = fit.predict_proba(pd.DataFrame({"dose": 1.0, "site": [99, np.nan]}))[:, 1]
    np.testing.assert_allclose(p, expit(fit.params["slope"]))


@pytest.mark.slow
def test_codes_are_whole_and_within_their_table():
    fit = sp.fit(sp.models.categorical(levels=2), VOTES, Y)
    with pytest.raises(ValueError, match="row 0 of X, column 2 holds 0.5.*whole"):
        fit.predict([[0, 1, 0.5]])
    with pytest.raises(ValueError, match="'votes'.*from 0 to 1, but X gives it -1 in row"):
        sp.fit(annotators(lambda x: cast(x) - 1, categorical), np.nan_to_num(VOTES), Y)


def test_a_gap_in_a_logit_is_no_certain_answer():
    gappy = CLINIC.assign(dose=CLINIC["dose"].where(CLINIC.index != 41))
    fit = sp.fit(programs.logistic, CLINIC, TRUTH[:60])
    for verb in (fit.predict_proba, lambda rows: sp.fit(programs.logistic, rows, TRUTH[:60])):
        with pytest.raises(ValueError, match="gaps, first in column 'dose'"):
            verb(gappy)
