"""Streaming, float32, several devices and several processes all give the plain answer."""

import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy.sparse import csr_array

import ssl_prob as sp
from ssl_prob.inference import objective as objectives
from ssl_prob.program import pool, prior
from ssl_prob.program.reading.read import read
from ssl_prob.runtime import precision
from ssl_prob.runtime.internals import streaming
from ssl_prob.runtime.precision import in_float64
from tests import programs, sharded
from tests.program.test_paths import objective_at

BLOBS, TWO, COUNTS = programs.blobs(), programs.blobs(k=2), programs.counts()


@pytest.fixture
def streamed(monkeypatch):
    """From here on, any x counts as too large to hold."""

    def switch():
        for module in (pool, prior):
            monkeypatch.setattr(module, "RESIDENT_NUMBERS", 0)
        monkeypatch.setattr(streaming, "BLOCK_NUMBERS", 180)

    return switch


def median_prior(x, y=None):
    w = numpyro.sample("w", dist.Normal(jnp.median(x, 0), x[:, 1:].std()).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=x @ w), obs=y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "passes"), [(sp.models.gaussian("pooled"), True), (sp.models.mixed(), True), (median_prior, False)]
)
@in_float64
def test_a_prior_from_blocks_of_rows_is_the_prior_from_all(model, passes, streamed, monkeypatch):
    x = TWO[0].copy()
    x[::7, 1] = np.nan if passes else 0
    program = read(model, 3, 2)
    expected = prior.prior_of(program, x).statistics
    streamed()
    if passes:
        monkeypatch.delattr(prior, "evaluate")
    for ours, whole in zip(prior.prior_of(program, x).statistics, expected, strict=True):
        np.testing.assert_allclose(ours, whole, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
def test_a_mapped_file_gives_the_answer_of_the_array(tmp_path, dtype, streamed):
    x, y, model = (10 * BLOBS[0]).astype(dtype), BLOBS[2], sp.models.gaussian("diag")
    np.save(tmp_path / "x.npy", x)
    expected = sp.fit(model, x, y).predict_proba(x)
    streamed()
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    np.testing.assert_allclose(sp.fit(model, mapped, y).predict_proba(mapped), expected, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "x", "y", "single"),
    [
        (sp.models.gaussian("diag"), BLOBS[0] + [0, 1e9, 0], BLOBS[2], True),
        (sp.models.gaussian("full"), BLOBS[0] + [0, 1e9, 0], BLOBS[2], True),
        (sp.models.multinomial(), csr_array(COUNTS[0]), COUNTS[2], True),
        (sp.models.logistic(), BLOBS[0], BLOBS[1], True),
        (sp.models.logistic(), BLOBS[0] + [0, 1e4, 0], BLOBS[1], False),
        (programs.student, TWO[0], TWO[2], True),
    ],
)
def test_float32_is_close_to_float64(model, x, y, single):
    expected = sp.fit(model, x, y)
    double = expected.predict_proba(x)
    with sp.computing(dtype="float32"):
        fit = sp.fit(model, x, y)
        rows = in_float64(lambda: fit.pool(x))()
        assert fit.converged
        np.testing.assert_allclose(expected.predict_proba(x), double, atol=1e-5)
    # Rounding ends the climb where a tol of about 1e-7 would.
    assert fit.history[-1] == pytest.approx(expected.history[-1], rel=1e-6, abs=1e-4)
    np.testing.assert_allclose(fit.predict_proba(x), double, atol=1e-2)
    kinds = rows.run(lambda _, x: jax.tree.leaves(x)[-1].dtype.itemsize + jnp.zeros(1, int), (), rows.blocks)
    assert next(kinds)[1] == (4 if single else 8)


@pytest.fixture
def no_cpu_backend(monkeypatch):
    """As under JAX_PLATFORMS=cuda, with the default device standing for the accelerator."""
    devices = jax.local_devices()

    def local_devices(process_index=None, backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu. Available backends are ['cuda']")
        return devices

    monkeypatch.setattr(jax, "local_devices", local_devices)


def test_float32_needs_no_cpu_backend(no_cpu_backend):
    x, _, y = BLOBS
    model = sp.models.gaussian("diag")
    with sp.computing(dtype="float32"):
        single = sp.fit(model, x, y).predict_proba(x)
    assert 1e-9 < np.abs(single - sp.fit(model, x, y).predict_proba(x)).max() < 1e-2


def test_a_tpu_without_a_cpu_backend_is_told_what_to_set(no_cpu_backend, monkeypatch):
    monkeypatch.setattr(precision, "placement", lambda: precision.Placement((SimpleNamespace(platform="tpu"),), True))
    with pytest.raises(ValueError, match="JAX_PLATFORMS=tpu,cpu"):
        sp.fit(sp.models.gaussian("diag"), BLOBS[0], BLOBS[2])


@pytest.mark.parametrize("options", [{"devices": []}, {"devices": "gpu"}, {"dtype": "float16"}])
def test_a_bad_placement_is_refused(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"), sp.computing(**options):
        pass


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "x", "y"),
    [
        (sp.models.gaussian("full"), BLOBS[0], BLOBS[2]),
        (sp.models.multinomial(), csr_array(COUNTS[0]), COUNTS[2]),
        (sp.models.logistic(), csr_array(COUNTS[0]), COUNTS[1]),
        (programs.student, TWO[0], TWO[2]),
    ],
)
@pytest.mark.parametrize(("platform", "x64"), [("cuda", True), ("tpu", False)])
def test_the_row_kernels_lower_for_accelerators_without_callbacks(model, x, y, platform, x64):
    with jax.enable_x64(True):
        objective, u = objective_at(model, x, y)
        fixed = pool.coefficients(objective.path, prior.constrain(objective.prior, u))
        leaves, tree = jax.tree.flatten(jax.device_get((objective.path, fixed, objective.tilt, next(objective.rows()))))

    def kernels(*leaves):
        path, fixed, tilt, rows = jax.tree.unflatten(tree, leaves)
        logits = pool._mapped(pool._class_logits, path, (fixed,), rows.x)
        return jax.tree.leaves((objectives._e_step(path, fixed, tilt, rows), logits))

    with jax.enable_x64(x64):
        text = jax.export.export(jax.jit(kernels), platforms=[platform])(*leaves).mlir_module()
    assert "custom_call" not in text
    assert ("f64" in text) == x64


@pytest.mark.slow
def test_two_processes_of_two_devices_give_the_answers_of_one_device(tmp_path):
    expected = sharded.answers()
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, "-m", sharded.__name__, address]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    workers = [subprocess.Popen([*command, str(i), str(tmp_path / f"{i}.npz")], env=environment) for i in range(2)]
    try:
        assert [worker.wait(900) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    for i in range(2):
        with np.load(tmp_path / f"{i}.npz") as found:
            assert found["rows"] == sharded.ROWS // 2
            assert found["largest"] == 2 * 65  # a shortlist with its scores, and never a number for each row
            for name, value in {**expected, "local": expected["history"]}.items():
                np.testing.assert_allclose(found[name], value, rtol=1e-6, atol=1e-9, err_msg=name)


@in_float64
def test_batches_of_factorisations_cut_into_pieces_are_unchanged():
    root = np.random.default_rng(0).normal(size=(3, 7, 24, 24))
    a = root @ root.mT + np.eye(24)

    def factorise(linalg, a):
        return linalg.cholesky(a), linalg.inv(a), linalg.eigvalsh(a)

    for ours, numpys in zip(jax.jit(lambda a: factorise(jnp.linalg, a))(a), factorise(np.linalg, a), strict=True):
        np.testing.assert_allclose(ours, numpys, atol=1e-10)
