"""`sp.pure` under JAX's transforms, against the reference table, SciPy, `sp.fisher` and finite differences."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import ssl_prob as sp
from tests import programs

MODELS = Path(__file__).parents[2] / "models"
TWO = {"share": 0.3, "mean": np.array([0.0, 2.0]), "scale": 1.5}
ROWS = np.linspace(-2, 4, 7)[:, None]


def model_named(name):
    return runpy.run_path(str(MODELS / f"{name}.py"))[name]


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="module")
def two():
    return sp.pure(programs.two_gaussians, ROWS)


def flags(x, y=None):
    p = numpyro.sample("p", dist.Beta(2.0, 2.0).expand([2, x.shape[1]]).to_event(2))
    share = numpyro.sample("share", dist.Dirichlet(jnp.ones(2)))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Categorical(share), obs=y)
        numpyro.sample("x", dist.Bernoulli(p[y]).to_event(1), obs=x)


def latent(x, y=None):
    """With z integrated out, x is normal with the scale √(1 + spread²)."""
    mean = numpyro.sample("mean", dist.Normal(0.0, 10.0).expand([2]).to_event(1))
    spread = numpyro.sample("spread", dist.HalfNormal(10.0))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
        z = numpyro.sample("z", dist.Normal(mean[y], spread))
        numpyro.sample("x", dist.Normal(z, 1.0), obs=x[:, 0])


def autoregressive(x, y=None):
    slope = numpyro.sample("slope", dist.Normal(0.0, 1.0))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
        numpyro.sample("first", dist.Normal(0.0, 1.0), obs=x[:, 0])
        numpyro.sample("rest", dist.Normal(slope * x[:, :-1], 1.0).to_event(1), obs=x[:, 1:])


def grouped(x, group, y=None):
    layer = numpyro.param("layer", {"w": jnp.zeros(2), "b": jnp.zeros(3)})
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=x @ layer["w"] + layer["b"][group]), obs=y)


def slope_and_difference(function, params):
    """The derivative along a random direction, by `jax.grad` and by central differences."""
    both, rng = jax.jit(jax.value_and_grad(function)), np.random.default_rng(0)
    params = jax.tree.map(np.asarray, params)
    direction = jax.tree.map(lambda value: rng.normal(size=value.shape), params)
    up, down = (both(jax.tree.map(lambda v, d, h=h: v + h * d, params, direction))[0] for h in (1e-6, -1e-6))
    return sum(jax.tree.leaves(jax.tree.map(np.vdot, both(params)[1], direction))), float(up - down) / 2e-6


@pytest.mark.slow
def test_the_reference_table_comes_out_of_one_jitted_vmap(two, x64):
    def row(delta):
        params = {"share": 0.5, "mean": jnp.array([-0.5, 0.5]) * delta, "scale": 1.0}
        info = two.information(params)
        # The log-odds at the midpoint, in the coordinates (logit share, mean[0], mean[1], log scale).
        slope = jnp.array([1.0, -delta / 2, -delta / 2, 0.0])
        along = jnp.linalg.solve(info.joint, slope)
        efficiency = [along @ part @ along / (slope @ along) for part in (info.conditional, info.marginal)]
        risks = two.risk(params, 100, 0), two.risk(params, 100, 1000)
        return jnp.array([*efficiency, *risks, two.equivalent_labels(params, 100, 1000)])

    table = np.asarray(jax.jit(jax.vmap(row))(jnp.array([2.0, 2.5, 3.0, 3.5])))
    assert table[:, 0].round(4).tolist() == [0.8992, 0.7860, 0.6410, 0.4863]
    assert table[:, 1].round(4).tolist() == [0.1008, 0.2140, 0.3590, 0.5137]
    assert table[:, 2].round(6).tolist() == [0.008487, 0.007100, 0.005520, 0.003991]
    assert table[:, 3].round(6).tolist() == [0.003562, 0.001932, 0.001062, 0.000594]
    assert table[:, 4].round(2).tolist() == [238.29, 367.54, 519.93, 671.76]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("double", [True, False])
def test_densities_are_scipys_in_either_precision_and_skip_a_gap(two, double):
    expected = stats.norm.logpdf(ROWS, TWO["mean"], TWO["scale"]) + np.log([0.7, 0.3])
    with jax.enable_x64(double):
        found = jax.jit(two.log_joint)(TWO, np.r_[ROWS, [[np.nan]]])
    assert found.dtype == (np.float64 if double else np.float32)
    np.testing.assert_allclose(found, np.r_[expected, np.log([[0.7, 0.3]])], rtol=1e-12 if double else 1e-5)


def test_what_has_no_answer_raises_plainly_and_is_nan_under_a_transform(two, x64):
    for wrong in ({"scale": -1.0}, {"share": 1.5}):
        with pytest.raises(ValueError, match="inside their supports"):
            two.log_joint(TWO | wrong, ROWS)
    assert np.isnan(jax.jit(two.log_joint)(TWO | {"share": 1.5}, np.r_[ROWS, [[0.0]]])).all()
    with pytest.raises(ValueError, match="use jax.vmap"):
        two.log_joint(TWO | {"scale": np.ones(3)}, ROWS)
    with pytest.raises(ValueError, match="n_labeled must be"):
        two.risk(TWO, -1)
    with pytest.raises(ValueError, match="2 columns"):
        jax.jit(two.predict_proba)(TWO, np.zeros((3, 2)))
    with pytest.raises(TypeError, match="blend"):
        sp.pure("auto", ROWS)


def test_a_numpy_verb_names_pure_if_it_is_given_a_tracer():
    def closed_over(scale):
        def model(x, y=None):
            with numpyro.plate("rows", x.shape[0]):
                numpyro.sample("y", dist.Bernoulli(logits=scale * x[:, 0] * numpyro.param("w", 1.0)), obs=y)

        return sp.pure(model, ROWS).predict_proba({"w": 1.0}, ROWS).sum()

    for call in (
        lambda: jax.jit(lambda params: sp.fisher(programs.two_gaussians, params, ROWS).risk(100))(TWO),
        lambda: jax.vmap(lambda x: sp.fit(programs.two_gaussians, x, [0, 1] * 3 + [0]))(ROWS[None]),
        lambda: jax.grad(lambda x: sp.Classifier().predict_proba(x))(ROWS),
        lambda: jax.grad(closed_over)(1.0),
        lambda: jax.jit(closed_over)(1.0),
    ):
        with pytest.raises(TypeError, match=r"sp\.pure"):
            call()


@pytest.mark.filterwarnings("error")
def test_a_risk_is_never_computed_in_float32(two):
    far = TWO | {"mean": TWO["mean"] + 1e6 + 0.01}  # a shift changes no risk, and float32 cannot hold this one
    found = two.risk(far, 100, 1000)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, sp.fisher(programs.two_gaussians, TWO, ROWS).risk(100, 1000), rtol=1e-5)
    for call in (lambda: jax.grad(two.risk)(TWO, 100), lambda: jax.jit(lambda n: two.equivalent_labels(TWO, n, 9))(5)):
        with pytest.raises(ValueError, match="jax.enable_x64"):
            call()


@pytest.mark.slow
def test_a_risk_is_exported(two, x64):
    exported = jax.export.export(jax.jit(two.risk), platforms=["cpu", "cuda", "tpu"])(TWO, 100.0, 1000.0)
    found = exported.call(TWO, 100.0, 1000.0)
    # A verb that is given plain values works under a transform too.
    expected = jax.jit(lambda: sp.fisher(programs.two_gaussians, TWO, ROWS).risk(100, 1000))()
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.slow
def test_the_gradient_for_gaussians(two, x64):
    slope, difference = slope_and_difference(lambda params: two.risk(params, 50, 500, unlabeled_weight=0.3), TWO)
    assert slope == pytest.approx(difference, rel=1e-6)


@pytest.mark.slow
def test_the_gradient_for_discrete_x_is_that_of_the_exact_sum_even_if_it_is_sampled(x64):
    params = {"p": np.array([[0.2, 0.3, 0.4, 0.1], [0.7, 0.8, 0.5, 0.6]]), "share": np.array([0.4, 0.6])}
    exact, sampled = (sp.pure(flags, np.zeros((1, 4)), draws=draws) for draws in (None, 2**15))
    assert (exact.method, sampled.method) == ("exact sum", "Monte Carlo")
    found = [slope_and_difference(lambda p, pure=pure: pure.risk(p, 50, 500), params) for pure in (exact, sampled)]
    for slope, difference in found:
        assert slope == pytest.approx(difference, rel=1e-5)
    assert found[1][0] == pytest.approx(found[0][0], rel=0.05)


@pytest.mark.slow
def test_the_gradient_with_a_continuous_latent(x64):
    pure, params = sp.pure(latent, ROWS), {"mean": np.array([0.0, 4.0]), "spread": np.sqrt(3.0)}
    slope, difference = slope_and_difference(lambda params: pure.risk(params, 50, 500), params)
    assert slope == pytest.approx(difference, rel=1e-6)
    # The variance is 1 + spread², whose log has the slope 3/2 in log spread.
    np.testing.assert_allclose(np.diag(pure.information(params).joint), [1 / 8, 1 / 8, 1.5**2 / 2], rtol=1e-7)


@pytest.mark.slow
def test_a_site_that_reads_its_own_earlier_columns_is_drawn_to_the_end(x64):
    variances = np.cumsum(0.9 ** (2 * np.arange(5)))  # of each column but the last
    joint = sp.pure(autoregressive, np.zeros((1, 6))).information({"slope": 0.9}).joint
    assert joint.item() == pytest.approx(variances.sum(), rel=0.06)


@pytest.mark.slow
def test_labels_that_are_not_missing_at_random(x64):
    model = model_named("positive_unlabeled")
    params = {"share": 0.4, "mean": np.array([[0.0], [2.0]]), "variance": np.ones(1), "chance": 0.25}
    pure, info = sp.pure(model, ROWS), sp.fisher(model, params, ROWS)
    np.testing.assert_allclose(pure.information(params).observed_data, info.observed_data, atol=1e-8)
    for counts in (100, 900), (100, 0):
        assert pure.risk(params, *counts) == pytest.approx(info.risk(*counts), rel=1e-6)
    with pytest.raises(sp.ProgramError, match="unlabeled_weight must be 1"):
        pure.risk(params, 100, 900, unlabeled_weight=0.5)


@pytest.mark.slow
def test_trees_named_data_and_weights(x64):
    rng = np.random.default_rng(0)
    X, weight = {"group": np.arange(9) % 3, "x": rng.normal(size=(9, 2))}, rng.uniform(0.5, 3, 9)
    params = {"layer": {"w": np.array([1.0, -2.0]), "b": np.array([0.0, 1.0, -1.0])}}
    pure, p = (
        sp.pure(grouped, X, sample_weight=weight),
        jax.nn.sigmoid(X["x"] @ params["layer"]["w"] + params["layer"]["b"][X["group"]]),
    )
    design = np.c_[np.eye(3)[X["group"]], X["x"]]
    assert pure.names[2:4] == ["layer.b[2]", "layer.w[0]"]
    expected = design.T * (weight * p * (1 - p)) @ design / weight.sum()
    np.testing.assert_allclose(pure.information(params).joint, expected, atol=1e-12)
    # JAX would take the last entry for a group that is out of range.
    traced = jax.jit(pure.predict_proba)(params, X | {"group": np.r_[X["group"][:-1], 7]})
    np.testing.assert_allclose(traced[:, 1], np.r_[p[:-1], np.nan])


@pytest.mark.slow
def test_a_loaded_fit_brings_its_categories_and_refuses_to_trace_them(tmp_path, x64):
    X = pd.DataFrame({"size": np.arange(12.0), "colour": list("rgb") * 4})
    sp.fit(sp.models.logistic(), X, [0, 1, 2, 0, 1, 2, 1, 1, 2, 0, 0, 2]).save(tmp_path / "fit")
    fit = sp.load(tmp_path / "fit")
    pure = sp.pure(fit, X[1:3])
    np.testing.assert_allclose(jax.jit(lambda p: pure.predict_proba(p, X))(fit.params), fit.predict_proba(X))
    for call, cause in (
        (lambda: jax.jit(pure.predict_proba)(fit.params, np.zeros((2, 4))), "categories"),
        (lambda: jax.jit(fit.predict_proba)(np.zeros((2, 2))), r"sp\.pure"),
    ):
        with pytest.raises(TypeError, match=cause):
            call()


@pytest.mark.slow
def test_a_gradient_that_a_corner_would_spoil_is_refused(x64):
    pure = sp.pure(programs.laplace, ROWS)
    with pytest.raises(sp.ProgramError, match="site 'x' has a corner"):
        jax.eval_shape(jax.grad(lambda params: pure.risk(params, 10, 100)), {"centre": jnp.array([0.0, 2.0])})
