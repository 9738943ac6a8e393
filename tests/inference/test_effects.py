"""`integrate=`: random effects against quadrature in SciPy, and against closed forms."""

import functools
import pickle
import runpy
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.distributions.constraints import positive
from numpyro.infer.reparam import LocScaleReparam
from scipy import integrate, optimize, stats
from scipy.special import expit, gammaln, logsumexp, roots_hermitenorm, softmax

import ssl_prob as sp
from ssl_prob.inference.effects import average

slow = pytest.mark.slow
G = 60
Z, W = roots_hermitenorm(150)
LOG_W = np.log(W / W.sum())


def centred(scale):
    with numpyro.plate("groups", G):
        return numpyro.sample("effect", dist.Normal(0.0, scale))


def non_centred(scale):
    return scale * numpyro.sample("effect", dist.Normal(0.0, 1.0).expand([G]).to_event(1))


def reparameterised(scale):
    with numpyro.handlers.reparam(config={"effect": LocScaleReparam(0)}):
        return centred(scale)


def mixed(response, effects=centred):
    """With flat priors, so that the fit is the maximum of the marginal likelihood."""

    def program(x, y=None):
        b = numpyro.param("b", jnp.zeros(2))
        effect = effects(numpyro.param("scale", 1.0, constraint=positive))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", response(b[0] + b[1] * x[:, 0] + effect[x[:, -1].astype(int)]), obs=y)

    return program


def logistic(eta):
    return dist.Bernoulli(logits=eta)


def poisson(eta):
    return dist.Poisson(jnp.exp(eta))


LOG_DENSITY = {
    logistic: lambda y, eta: y * eta - np.logaddexp(0, eta),
    poisson: lambda y, eta: y * eta - np.exp(eta) - gammaln(y + 1),
}


def simulated(response, size, scale, groups=G - 2):
    rng, group = np.random.default_rng(1), np.repeat(np.arange(groups), size)
    x = rng.normal(size=len(group))
    eta = -0.3 + 0.7 * x + scale * rng.normal(size=groups)[group]
    y = rng.poisson(np.exp(eta)) if response is poisson else 1 * (rng.random(len(x)) < expit(eta))
    return np.c_[x, group], y


def by_quadrature(response, X, y, b, scale):
    terms = LOG_DENSITY[response](y[:, None], (b[0] + b[1] * X[:, :1]) + scale * Z)
    return logsumexp((np.unique(X[:, 1])[:, None] == X[:, 1]) @ terms + LOG_W, axis=1).sum()


def over_normal(function, mean, sd):
    return integrate.quad(lambda z: function(mean + sd * z) * stats.norm.pdf(z), -12, 12)[0]


X, Y = simulated(logistic, 3, 2.0)


@functools.cache
def fitted():
    return sp.fit(mixed(logistic), X, Y, integrate="effect")


@pytest.mark.parametrize(
    ("response", "effects", "size", "scale"),
    [
        (logistic, centred, 3, 2.0),
        pytest.param(logistic, reparameterised, 4, 1.0, marks=slow),
        pytest.param(poisson, non_centred, 2, 0.8, marks=slow),
    ],
)
def test_the_scale_and_the_likelihood_are_those_of_quadrature(response, effects, size, scale):
    X, y = simulated(response, size, scale)
    fit = sp.fit(mixed(response, effects), X, y, integrate=["effect"])
    best = optimize.minimize(lambda p: -by_quadrature(response, X, y, p[:2], np.exp(p[2])), np.zeros(3))
    assert fit.converged and "quadrature" in fit.integration and fit.integration in repr(fit)
    assert [*fit.params["b"], fit.params["scale"]] == pytest.approx([*best.x[:2], np.exp(best.x[2])], rel=2e-3)
    assert fit.history[-1] == pytest.approx(-best.fun, abs=1e-3) == fit.log_likelihood(X, y)


def test_params_hold_the_conditional_modes():
    (a, b), scale, effect = (fitted().params[name] for name in ("b", "scale", "effect"))
    group = X[:, 1].astype(int)
    p = expit(a + b * X[:, 0] + effect[group])
    assert np.bincount(group, Y - p, G) == pytest.approx(effect / scale**2, abs=1e-6)
    assert fitted().predict_proba(X)[:, 1] == pytest.approx(p)


def test_a_new_group_gets_the_average_over_the_prior():
    (a, b), scale = fitted().params["b"], fitted().params["scale"]
    found = fitted().predict_proba([[2.0, code] for code in (G - 1, G, 1000, -1, np.nan, 0)])[:, 1]
    assert found[:5] == pytest.approx(over_normal(expit, a + 2 * b, scale), abs=1e-8)
    assert found[5] == pytest.approx(expit(a + 2 * b + fitted().params["effect"][0]))
    assert abs(found[0] - expit(a + 2 * b)) > 0.03


def test_an_average_that_rests_on_too_few_nodes_is_refused(monkeypatch):
    monkeypatch.setitem(average.GRIDS, 1, np.linspace(-8, 8, 3))
    with pytest.raises(ValueError, match="too few nodes"):
        fitted().predict_proba([[2.0, G]])


def test_the_likelihood_of_new_groups_keeps_their_rows_together():
    expected = by_quadrature(logistic, X[:30], Y[:30], fitted().params["b"], fitted().params["scale"])
    assert fitted().log_likelihood(X[:30] + [0, 55], Y[:30]) == pytest.approx(expected, abs=1e-4)
    with pytest.raises(ValueError, match="group is missing"):
        fitted().log_likelihood([[0.0, np.nan]], [1])
    with pytest.raises(ValueError, match="Row 1 of X is of a new group"):
        sp.select(fitted(), [[0.0, 1], [0.0, G]], [1, None], 1)


@slow
def test_a_new_count_has_the_mean_of_the_lognormal():
    fit = sp.fit(mixed(poisson, non_centred), *simulated(poisson, 2, 0.8), integrate="effect")
    expected = np.exp(fit.params["b"].sum() + fit.params["scale"] ** 2 / 2)
    assert fit.predict([[1.0, G - 1], [1.0, G + 3]]) == pytest.approx(expected)


def slopes(x, subject, item, y=None):
    """Correlated slopes by subject, crossed with items; subjects are sampled around their school."""
    b, scale = numpyro.param("b", jnp.zeros(2)), numpyro.param("scale", jnp.ones(5), constraint=positive)
    root = scale[:2, None] * numpyro.sample("root", dist.LKJCholesky(2, 2.0))
    with numpyro.plate("schools", 6):
        school = numpyro.sample("school", dist.Normal(0.0, scale[2]))
    with numpyro.plate("subjects", 24):
        around = jnp.stack([school[jnp.arange(24) // 4], jnp.zeros(24)], -1)
        own = b + numpyro.sample("own", dist.MultivariateNormal(around, scale_tril=root))[subject]
    with numpyro.plate("items", 5):
        shift = scale[3] * numpyro.sample("shift", dist.Normal(0.0, 1.0))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Normal(own[:, 0] + own[:, 1] * x[:, 0] + shift[item], scale[4]), obs=y)


@slow
def test_a_linear_mixed_model_is_its_closed_form():
    rng = np.random.default_rng(0)
    subject, item, x = rng.integers(24, size=150), rng.integers(5, size=150), rng.normal(size=150)
    design = np.c_[np.ones(150), x]

    def normal(b, scale, rho):
        within = np.outer(scale[:2], scale[:2]) * [[1, rho], [rho, 1]]
        same = [np.equal.outer(codes, codes) for codes in (subject, subject // 4, item, np.arange(150))]
        covariance = same[0] * (design @ within @ design.T) + np.tensordot(np.square(scale[2:]), same[1:], 1)
        return stats.multivariate_normal(design @ b, covariance)

    y = normal([300, 10], np.array([20, 10, 40, 15, 8]), 0.4).rvs(random_state=rng)
    frame = pd.DataFrame({"days": x, "subject": subject, "item": item})
    fit = sp.fit(slopes, frame, y, integrate=["own", "school", "shift"])
    b, scale, rho = fit.params["b"], fit.params["scale"], fit.params["root"][1, 0]
    assert "exactly" in fit.integration
    assert fit.log_likelihood(frame, y) == pytest.approx(normal(b, scale, rho).logpdf(y), abs=1e-7)

    def loss(p):
        return -normal(p[:2], np.exp(p[2:7]), np.tanh(p[7])).logpdf(y) - np.log(1 - np.tanh(p[7]) ** 2)

    best = optimize.minimize(loss, np.r_[b, np.log(scale), np.arctanh(rho)] + 0.1).x
    assert [*b, *scale, rho] == pytest.approx([*best[:2], *np.exp(best[2:7]), np.tanh(best[7])], rel=2e-3)
    new_item = fit.predict(pd.DataFrame({"days": [2.0], "subject": [3], "item": [9]}))
    assert new_item == pytest.approx((b + fit.params["own"][3]) @ [1, 2])
    with pytest.raises(ValueError, match=r"new group, in the columns \['subject'\].*reads more"):  # of which school?
        fit.predict(pd.DataFrame({"days": [2.0], "subject": [30], "item": [0]}))


def crossed(x, y=None):
    scale = numpyro.sample("scale", dist.Gamma(3.0, 2.0).expand([2]).to_event(1))
    first = numpyro.sample("first", dist.Normal(0.0, scale[0]).expand([12]).to_event(1))
    second = numpyro.sample("second", dist.Normal(0.0, scale[1]).expand([5]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        logits = 1 + first[x[:, 0]] + (x[:, 1:] == jnp.arange(5)) @ second
        numpyro.sample("y", dist.Bernoulli(logits=logits), obs=y)


@slow
def test_crossed_effects_match_a_dense_laplace_approximation():
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(12, size=120), rng.integers(5, size=120)]
    design = np.c_[np.eye(12)[X[:, 0]], np.eye(5)[X[:, 1]]]
    y = 1 * (rng.random(120) < expit(1 + design @ rng.normal(size=17)))

    def laplace(scale):
        precision, b = np.repeat(scale**-2.0, [12, 5]), np.zeros(17)
        for _ in range(20):
            p = expit(1 + design @ b)
            curvature = design.T * (p * (1 - p)) @ design + np.diag(precision)
            b += np.linalg.solve(curvature, design.T @ (y - p) - precision * b)
        log_dets = np.log(precision).sum() - np.linalg.slogdet(curvature)[1]
        return stats.bernoulli.logpmf(y, p).sum() + (log_dets - precision @ b**2) / 2

    best = optimize.minimize(lambda t: -laplace(np.exp(t)) - stats.gamma.logpdf(np.exp(t), 3, scale=0.5).sum(), [0, 0])
    fit = sp.fit(crossed, X, y, integrate=["first", "second"])
    scale, first, second = fit.params.values()
    assert "Laplace's approximation" in fit.integration and scale == pytest.approx(np.exp(best.x), rel=1e-3)
    assert fit.log_likelihood(X, y) == pytest.approx(laplace(scale), abs=1e-7)
    expected = [(1 + second[2], scale[0]), (1 + first[3], scale[1]), (1, np.hypot(*scale))]
    found = fit.predict_proba([[12, 2], [3, 5], [20, 20]])[:, 1]
    assert found == pytest.approx([over_normal(expit, *normal) for normal in expected], abs=1e-7)


def frailty(x, y=None):
    rate, shape = (numpyro.param(name, 1.0, constraint=positive) for name in ("rate", "shape"))
    with numpyro.plate("groups", G):
        effect = numpyro.sample("effect", dist.Gamma(shape, shape / rate))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Poisson(effect[x[:, 0]]), obs=y)


@slow
def test_gamma_effects_give_the_negative_binomial():
    y, group = np.random.default_rng(0).negative_binomial(3, 0.4, G), np.arange(G)[:, None]
    fit = sp.fit(frailty, group, y, integrate="effect")
    best = optimize.minimize_scalar(lambda r: -stats.nbinom.logpmf(y, r, r / (r + y.mean())).sum(), bounds=(0.1, 50))
    assert [fit.params["shape"], fit.params["rate"]] == pytest.approx([best.x, y.mean()], rel=1e-3)
    assert fit.predict([[G]]) == pytest.approx(y.mean(), rel=1e-3)


def batches(x, batch, y=None):
    mean, scale = numpyro.param("mean", jnp.zeros(2)), numpyro.param("scale", jnp.ones(2), constraint=positive)
    with numpyro.plate("batches", 20):
        effect = numpyro.sample("effect", dist.Normal(0.0, scale[0]))
    with numpyro.plate("rows", x.shape[0]):
        label = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
        numpyro.sample("x", dist.Normal(mean[label] + effect[batch], scale[1]), obs=x[:, 0])


@slow
def test_unlabeled_rows_enter_the_integral_of_a_generative_program():
    rng, batch, truth = np.random.default_rng(0), np.repeat(np.arange(20), 12), np.arange(240) % 2
    x, known = 3 * truth + rng.normal(0, 0.8, 20)[batch] + rng.normal(size=240), np.arange(240) % 12 < 2
    frame, y = pd.DataFrame({"size": x, "batch": [f"b{i:02}" for i in batch]}), np.where(known, truth, np.nan)
    fit = sp.fit(batches, frame, y, integrate="effect")

    def log_likelihood(p):
        joint = stats.norm.logpdf(x[:, None, None], p[:2] + p[2] * Z[:, None], p[3]) - np.log(2)
        terms = np.where(known[:, None], joint[np.arange(240), :, truth], np.logaddexp(joint[..., 0], joint[..., 1]))
        return logsumexp(terms.reshape(20, 12, -1).sum(1) + LOG_W, axis=1).sum()

    best = optimize.minimize(lambda p: -log_likelihood(p), [0, 3, 0.8, 1], bounds=[(None, None)] * 2 + [(0.1, 3)] * 2)
    mean, scale = fit.params["mean"], fit.params["scale"]
    assert [*mean, *scale] == pytest.approx(best.x, abs=2e-3)
    expected = softmax(stats.norm.logpdf(0.7, mean, np.hypot(*scale)))
    assert fit.predict_proba(pd.DataFrame({"size": [0.7], "batch": ["new"]}))[0] == pytest.approx(expected)
    renamed = frame.assign(batch="new " + frame["batch"])
    assert fit.log_likelihood(renamed, y) == pytest.approx(-best.fun, abs=1e-2)


def test_a_scale_at_zero_is_said_to_be():
    with pytest.warns(sp.FitWarning, match="Site 'scale' is estimated at zero"):
        fit = sp.fit(mixed(logistic), X, np.arange(len(X)) % 3 == 0, integrate="effect")
    assert fit.converged and fit.params["scale"] < 1e-2 and "'scale' is estimated at zero" in repr(fit)


def test_a_start_at_a_scale_of_zero_is_left():
    start = {"b": np.zeros(2), "scale": 1e-6, "effect": np.zeros(G)}
    fit = sp.fit(mixed(logistic), X, Y, integrate="effect", start=start)
    assert fit.params["scale"] == pytest.approx(fitted().params["scale"], rel=1e-3)


@slow
def test_weights_are_repeated_rows_of_the_same_group():
    counts = 1 + np.arange(len(X)) % 7 // 6
    weighted = sp.fit(mixed(logistic), X, Y, integrate="effect", sample_weight=counts)
    repeated = sp.fit(mixed(logistic), X.repeat(counts, 0), Y.repeat(counts), integrate="effect")
    assert weighted.params["scale"] == pytest.approx(repeated.params["scale"], rel=1e-5)
    assert weighted.log_likelihood(X, Y, sample_weight=counts) == pytest.approx(repeated.history[-1])


def one_way(x, y=None):
    mean, scale = numpyro.sample("mean", dist.Normal(0.0, 5.0)), numpyro.sample("scale", dist.HalfNormal(2.0))
    effect = numpyro.sample("effect", dist.Normal(mean, scale).expand([G]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Normal(effect[x[:, 0]], 1.0), obs=y)


@slow
@pytest.mark.parametrize("method", ["laplace", "nuts"])
def test_the_posterior_is_not_that_of_the_funnel(method):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(G), 2)[:, None]
    y = 1 + rng.normal(size=G)[group[:, 0]] + rng.normal(size=2 * G)
    means, (mean, scale) = y.reshape(G, 2).mean(1), np.meshgrid(np.linspace(0, 2, 81), np.linspace(0.01, 2.5, 101))
    log_p = stats.norm.logpdf(means[:, None, None], mean, np.sqrt(scale**2 + 0.5)).sum(0) - mean**2 / 50 - scale**2 / 8
    p, kept = softmax(log_p), scale**2 / (scale**2 + 0.5)
    fit = sp.fit(one_way, group, y, integrate="effect")
    draws = fit.to_arviz(group, y, method, draws=400, chains=2, warmup=200).posterior
    exact = {"scale": (scale, 0), "mean": (mean, 0), "effect": (mean + kept * (means[0] - mean), kept / 2)}
    for name, (value, variance) in exact.items():
        drawn, expected = draws[name].values.reshape(800, -1)[:, 0], np.sum(p * value)
        sd = np.sqrt(np.sum(p * ((value - expected) ** 2 + variance)))
        assert drawn.mean() == pytest.approx(expected, abs=0.25 * sd) and drawn.std() == pytest.approx(sd, rel=0.15)


@slow
def test_the_stand_alone_model_runs_through_every_verb(tmp_path):
    program = runpy.run_path(Path(__file__).parents[2] / "models" / "random_effects.py")["random_effects"]
    X, truth = simulated(logistic, 8, 2.0, groups=20)
    frame = pd.DataFrame({"dose": X[:, 0], "group": [f"clinic {i:02.0f}" for i in X[:, 1]]})
    y = np.where((np.arange(160) % 8 < 6) & (X[:, 1] > 0), truth, np.nan)  # clinic 0 has no label
    fit = sp.Classifier(program, integrate=["effect"]).fit(frame, y).fit_
    new = pd.DataFrame({"dose": 1.0, "group": ["clinic 00", "elsewhere"]})
    expected = over_normal(expit, fit.params["intercept"] + fit.params["weight"][0], fit.params["scale"])
    fit.save(tmp_path / "fit.sslprob")
    for same in (fit, sp.load(tmp_path / "fit.sslprob", program)):
        assert same.predict_proba(new)[:, 1] == pytest.approx(expected) and same.integration == fit.integration
    assert sp.value(fit, frame, y).accuracy is None  # the labels leave out a clinic
    value = sp.value(fit, frame[8:], y[8:])
    assert value.accuracy.estimate > value.baseline and any("spread of the effects" in note for note in value.notes)
    batch = sp.select(fit, frame, y, 3, strategy="fisher")
    assert X[batch.indices[0], 1] == 0 and any("count as parameters" in note for note in batch.notes)
    assert sp.compare({"mixed": fit}, frame).loc["mixed", "conditional_on"] == "effect"
    assert np.isfinite(sp.fisher(program, fit.params, frame).risk(100, 0, prior=True))
    assert len(sp.simulate(program, frame, truth, frame, truth, [100, 110], runs=1, integrate="effect").runs) == 4


def picklable(x, y=None):
    mixed(logistic)(x, y)


def test_a_pickled_fit_knows_its_groups():
    fit, rows = sp.fit(picklable, X, Y, integrate="effect"), [[2.0, code] for code in (G - 1, G, 0)]
    assert pickle.loads(pickle.dumps(fit)).predict_proba(rows) == pytest.approx(fitted().predict_proba(rows))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"integrate": "efect"}, r"no site 'efect'.*\['effect'\]"),
        ({"integrate": "y"}, "Site 'y' is in the plate over rows"),
        ({"integrate": ["effect", "b"]}, "Site 'b' cannot be integrated out: it is a numpyro.param"),
        ({"integrate": "effect", "batch_size": 8}, r"\['effect'\] are integrated out over all rows"),
    ],
)
def test_what_cannot_be_integrated_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        sp.fit(mixed(logistic), X, Y, **options)


def test_a_curvature_beyond_the_memory_is_refused(monkeypatch):
    monkeypatch.setattr("ssl_prob.inference.effects.sparsity.MAX_NUMBERS", 2**12)
    with pytest.raises(sp.ProgramError, match=r"\['effect'\] cannot be integrated out in the memory"):
        sp.fit(mixed(logistic, lambda scale: jnp.cumsum(centred(scale))), X, Y, integrate="effect")


@pytest.mark.parametrize("count", [lambda group: group.max() + 1, lambda group: len(np.unique(group))])
def test_the_number_of_groups_cannot_come_from_the_rows(count):
    def program(group, y=None):
        effect = numpyro.sample("effect", dist.Normal(jnp.zeros(count(group)), 1.0).to_event(1))
        with numpyro.plate("rows", len(group)):
            numpyro.sample("y", dist.Bernoulli(logits=effect[group]), obs=y)

    with pytest.raises(sp.ProgramError, match="number of groups as a default"):
        sp.fit(program, {"group": X[:, 1].astype(int)}, Y, integrate="effect")
