"""The package leaves the rest of the process as it found it."""

import csv
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import joblib
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax._src import dtypes
from numpyro.contrib.control_flow import scan
from numpyro.infer.util import log_density
from scipy import stats
from scipy.sparse import csr_array

import ssl_prob as sp
from ssl_prob.errors import FitWarning, collected_warnings, ignoring_warning, warn
from ssl_prob.inference.solvers.start import _clusters
from ssl_prob.runtime import threads
from ssl_prob.storage.tables import read_table

Y = np.arange(40) % 2
X = np.random.default_rng(0).normal(size=(40, 2)) + Y[:, None]


def with_arrays(scale):
    """A program that captures NumPy arrays of both kinds."""
    units = scale * np.array([1, 2]) / 3
    order = np.array([1, 0])

    def model(x, y=None):
        w = numpyro.sample("w", dist.Normal(0.0, units).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=x @ (w[order] * units)), obs=y)

    return model


def users_density(model):
    return jax.jit(lambda w: log_density(model, (X, Y), {}, {"w": w})[0])


def test_a_program_still_runs_in_the_users_float32_after_a_fit():
    model = with_arrays(1.0)
    fit = sp.fit(model, X, Y)
    sp.pure(fit, X).predict_proba(fit.params, X)
    found = users_density(model)(jnp.ones(2))
    units = np.array([1, 2]) / 3
    expected = stats.norm.logpdf(1, 0, units).sum() + stats.logistic.logcdf((2 * Y - 1) * (X @ units)).sum()
    assert found.dtype == np.float32 and found == pytest.approx(expected, rel=1e-5)


def test_a_program_that_ran_in_the_users_float32_is_fitted_in_float64():
    model = with_arrays(2.0)
    density = users_density(model)
    density(jnp.ones(2))
    fit = sp.fit(model, X, Y)
    expected = stats.logistic.cdf(X @ (fit.params["w"][::-1] * np.array([2, 4]) / 3))
    np.testing.assert_allclose(fit.predict_proba(X)[:, 1], expected, rtol=1e-12)
    with jax.enable_x64(True):
        found = jax.jit(sp.pure(fit, X).predict_proba)(fit.params, X.copy())  # JAX itself remembers X as float32
    np.testing.assert_allclose(found[:, 1], expected, rtol=1e-12)


def test_jax_and_numpyro_are_as_before_after_calls_that_succeed_or_fail():
    def state():
        factorised = jax.jit(lambda a: jnp.linalg.cholesky(a)).lower(jax.ShapeDtypeStruct((99, 31, 31), "float32"))
        return dtypes.canonicalize_value, numpyro.plate.process_message, dict(jax.config.values), factorised.as_text()

    def failing(x, y=None):
        raise KeyError("a slip")

    before = state()
    fit = sp.fit(with_arrays(1.0), X, Y)
    jax.jit(sp.pure(fit, X).predict_proba)(fit.params, X)
    with pytest.raises(sp.ProgramError, match="a slip"):
        sp.fit(failing, X, Y)
    assert state() == before
    assert dtypes.canonicalize_value.__module__.startswith("jax") and "while" not in before[-1]
    with pytest.raises(NotImplementedError, match="plate"), numpyro.plate("rows", 2):
        scan(lambda carry, _: (carry, None), 0.0, None, length=2)


def test_the_factorisations_of_pure_are_cut_up_under_the_users_transforms():
    """On JAX 0.10 a large batch of them can hang a CPU."""
    pure = sp.pure(sp.models.gaussian("tied"), np.eye(31))
    params = {"share": np.full(2, 0.5), "mean": np.zeros((2, 31))}
    sweep = jax.vmap(jax.grad(lambda covariance: pure.log_joint(params | {"covariance": covariance}, np.eye(31)).sum()))
    text = jax.jit(sweep).lower(jax.ShapeDtypeStruct((99, 31, 31), "float32")).as_text()
    calls = [line for line in text.splitlines() if "custom_call @lapack" in line]
    assert calls and any("<99x" in line for line in calls) != jax.__version__.startswith("0.10.")


def test_a_long_cell_is_read_and_the_limit_of_csv_stays(tmp_path):
    limit = csv.field_size_limit()
    (tmp_path / "long.csv").write_text(f"text,label\n{'a' * 200_000},yes\n")
    assert len(read_table(tmp_path / "long.csv", ["label"])["text"].iloc[0]) == 200_000
    assert csv.field_size_limit() == limit < 200_000


def test_threads_collect_only_their_own_warnings():
    all_inside = threading.Barrier(3, timeout=60)

    def collect(message):
        with collected_warnings() as messages:
            all_inside.wait()
            warn(message)
            all_inside.wait()
        return messages

    with ThreadPoolExecutor(2) as pool:
        collected = pool.map(collect, ["first", "second"])
        all_inside.wait()
        with pytest.warns(FitWarning, match="of the main thread"):
            warn("of the main thread")
        all_inside.wait()
        assert list(collected) == [["first"], ["second"]]


def test_warnings_are_collected_from_the_threads_that_the_package_starts(monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: 2)
    with collected_warnings() as messages, ignoring_warning("No row"):
        threads.together([lambda: warn("No row is labeled."), lambda: warn("It did not converge.")], "Jobs")
    assert messages == ["It did not converge."]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_fewer_distinct_rows_than_clusters_need_no_filter_of_warnings(form):
    points = np.tile([[0.0, 1.0], [1.0, 0.0]], (5, 1))
    found = _clusters(form(points), 4, np.random.default_rng(0))
    assert found.tolist() in ([0, 1] * 5, [1, 0] * 5)


def test_a_limit_on_the_cores_is_kept(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)
    monkeypatch.setattr(threads, "usable_cores", threads.usable_cores.__wrapped__)
    assert threads.together([threading.get_ident] * 3, "Jobs") == [threading.get_ident()] * 3
