import functools
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import sparse, stats
from scipy.special import expit, logsumexp

import ssl_prob as sp

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:arviz")


def unknown_share(x, y=None):
    share = numpyro.sample("share", dist.Beta(2.0, 2.0))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(share), obs=y)
        numpyro.sample("x", dist.Normal(2.0 * y, 1.0), obs=x[:, 0])


def ridge(x, y=None):
    w = numpyro.sample("w", dist.Normal(0.0, 2.0).expand([x.shape[1]]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Normal(x @ w, 1.0), obs=y)


def two_clusters(n=60, labeled=12):
    rng = np.random.default_rng(0)
    truth = (rng.random(n) < 0.3).astype(float)
    return 2 * truth[:, None] + rng.normal(size=(n, 1)), np.where(np.arange(n) % (n // labeled), np.nan, truth)


def share_by_quadrature(x, y, weight=1.0):
    """A grid of shares, its posterior mass, and log p(x, y) on it as (grid, rows, classes)."""
    grid = np.linspace(0, 1, 2001)[1:-1]
    joint = np.log(np.c_[1 - grid, grid])[:, None] + stats.norm.logpdf(x, [0, 2])
    terms = np.where(np.isnan(y), weight * logsumexp(joint, 2), np.where(y == 1, joint[..., 1], joint[..., 0]))
    log_mass = terms.sum(1) + stats.beta.logpdf(grid, 2, 2)
    return grid, np.exp(log_mass - logsumexp(log_mass)), joint


def values(idata, group, name):
    found = idata[group][name].to_numpy()
    return found.reshape(-1, *found.shape[2:])


@functools.cache
def drawn(method, weight):
    x, y = two_clusters()
    return sp.fit(unknown_share, x, y, unlabeled_weight=weight).to_arviz(x, y, method)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "weight"), [("laplace", 1.0), ("laplace", 0.2), ("nuts", 1.0)])
def test_the_posterior_with_labels_summed_out_matches_quadrature(method, weight):
    x, y = two_clusters()
    share = values(drawn(method, weight), "posterior", "share")
    grid, mass, _ = share_by_quadrature(x, y, weight)
    assert share.mean() == pytest.approx(grid @ mass, abs=0.012)
    assert share.std() == pytest.approx(np.sqrt(grid**2 @ mass - (grid @ mass) ** 2), rel=0.07)


def test_laplace_includes_the_jacobian():
    # Beta(2 + 1, 2 + 5) has its mode in logits at log(3/7), with curvature 10 · 0.3 · 0.7.
    x, y = two_clusters()[0], np.r_[1, np.zeros(5), np.full(54, np.nan)]
    idata = sp.fit(unknown_share, x, y, unlabeled_weight=0).to_arviz(x, y, draws=10_000)
    expected = expit(np.log(3 / 7) + np.array([-1, 0, 1]) / np.sqrt(2.1))
    quantiles = np.quantile(values(idata, "posterior", "share"), stats.norm.cdf([-1, 0, 1]))
    assert quantiles == pytest.approx(expected, abs=0.004)


@pytest.mark.slow
def test_laplace_is_exact_for_ridge_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 3)) @ [[1, 1, 0], [0, 1, 0], [0, 0, 100]]
    y = np.r_[rng.normal(size=20), np.full(10, np.nan)]
    idata = sp.fit(ridge, sparse.csr_array(x), y).to_arviz(sparse.csr_array(x), y)
    precision = x[:20].T @ x[:20] + np.eye(3) / 4
    w = values(idata, "posterior", "w")
    white = (w - np.linalg.solve(precision, x[:20].T @ y[:20])) @ np.linalg.cholesky(precision)
    assert white.mean(0) == pytest.approx(0, abs=0.06)
    assert np.cov(white.T) == pytest.approx(np.eye(3), abs=0.08)
    assert values(idata, "log_likelihood", "y") == pytest.approx(stats.norm.logpdf(y[:20], w @ x[:20].T))


def test_pointwise_terms_are_the_rows_own():
    x, y = two_clusters()
    fit, labeled = sp.fit(unknown_share, x, y), np.flatnonzero(~np.isnan(y))
    labels, rows = fit.to_arviz(x, y), fit.to_arviz(x, y, pointwise="rows")
    share = values(labels, "posterior", "share")[0]
    joint = np.log([1 - share, share]) + stats.norm.logpdf(x, [0, 2])
    marginal, own = logsumexp(joint, 1), joint[labeled, y[labeled].astype(int)]
    assert labels["log_likelihood"]["row"].to_numpy().tolist() == labeled.tolist()
    assert values(labels, "log_likelihood", "y")[0] == pytest.approx(own - marginal[labeled])
    marginal[labeled] = own
    assert values(rows, "log_likelihood", "y")[0] == pytest.approx(marginal)


def test_loo_matches_refitting_without_each_label():
    import arviz as az

    x, y = two_clusters()
    exact = 0.0
    for i in np.flatnonzero(~np.isnan(y)):
        _, mass, joint = share_by_quadrature(x, np.where(np.arange(len(y)) == i, np.nan, y))
        exact += np.log(mass @ np.exp(joint[:, i, int(y[i])] - logsumexp(joint[:, i], 1)))
    loo = az.loo(sp.fit(unknown_share, x, y).to_arviz(x, y))
    assert (loo.elpd_loo if hasattr(loo, "elpd_loo") else loo.elpd) == pytest.approx(exact, abs=0.05)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.filterwarnings("ignore:Passing a dict or None", "ignore:The inplace keyword")  # inside ArviZ 0.23
def test_arviz_summarises_compares_and_plots_both_types():
    import arviz as az
    import matplotlib.pyplot as plt

    x, y = two_clusters()
    noise = np.random.default_rng(1).normal(size=x.shape)
    useful = sp.fit(sp.models.gaussian(), x, y).to_arviz(x, y)
    useless = sp.fit(sp.models.logistic(), noise, y).to_arviz(noise, y)
    summary = az.summary(useful, round_to=3)
    assert float(summary.loc["mean[1, 0]", "mean"]) == pytest.approx(2, abs=0.7)
    assert list(az.compare({"useless": useless, "useful": useful}).index) == ["useful", "useless"]
    plt.switch_backend("agg")
    az.plot_trace(useful, var_names=["share"])
    az.plot_energy(drawn("nuts", 1.0))
    assert len(plt.get_fignums()) == 2
    plt.close("all")


@pytest.mark.slow
def test_a_flat_site_is_named():
    def with_unused(x, y=None):
        numpyro.param("unused", jnp.zeros(2))
        unknown_share(x, y)

    x, y = two_clusters()
    with pytest.raises(ValueError, match="no peak along site 'unused'"):
        sp.fit(with_unused, x, y).to_arviz(x, y)


@pytest.mark.slow
def test_auto_draws_from_a_member_that_has_a_posterior():
    x, y = two_clusters()
    blend = sp.fit("auto", x, y)
    held = sp.fit(unknown_share, x, y, class_shares=[0.7, 0.3])
    blend = replace(blend, members=(held, sp.fit(unknown_share, x, y)), weights=np.array([0.9, 0.1]))
    np.testing.assert_array_equal(blend.to_arviz(x, y).posterior["share"], drawn("laplace", 1.0).posterior["share"])


def test_a_fit_held_to_class_shares_has_no_posterior():
    x, y = two_clusters()
    with pytest.raises(ValueError, match="define no posterior"):
        sp.fit(unknown_share, x, y, class_shares=[0.7, 0.3]).to_arviz(x, y)


def test_a_site_named_as_a_dimension_is_kept():
    centres = {"draw": 1.0, "draw_": 2.0, "chain": 3.0, "row": 4.0, "w_dim_0": 5.0, "a/b": 6.0, "a.b": 7.0}

    def model(x, y=None):
        for name, centre in centres.items():
            numpyro.sample(name, dist.Normal(centre, 0.01))
        w = numpyro.sample("w", dist.Normal(0.0, 1.0).expand([1]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=numpyro.deterministic("score", x @ w)), obs=y)

    x, y = two_clusters()
    with pytest.warns(sp.FitWarning, match="is called .* in the posterior"):
        found = sp.fit(model, x, y).to_arviz(x, y, draws=20, chains=2)["posterior"]
    names = ["draw__", "draw_", "chain_", "row_", "w_dim_0_", "a.b_", "a.b"]
    np.testing.assert_allclose([float(found[name].mean()) for name in names], list(centres.values()), atol=0.01)
    assert found["w"].dims == ("chain", "draw", "w_dim_0") and found["score"].dims == ("chain", "draw", "row")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "vi"}, "method must"),
        ({"pointwise": "x"}, "pointwise must"),
        ({"draws": 0.5}, "draws must"),
        ({"draws": 10**8}, "Lower `draws`"),
        ({"y": None}, "No row is labeled"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    x, y = two_clusters()
    with pytest.raises(ValueError, match=message):
        sp.fit(unknown_share, x, y).to_arviz(x, **{"y": y} | options)
