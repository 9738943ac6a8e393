"""The command line's compiled code, which only a process of its own keeps."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ssl_prob.runtime import cache, compiling
from ssl_prob.runtime.internals import executables
from tests.labeling import Job

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME")

PROGRAM = """
import jax.numpy as jnp, numpyro, numpyro.distributions as dist

def model(x, y=None):
    mean = numpyro.sample("mean", dist.Normal(0.0, 9.0).expand([2, x.shape[1]]).to_event(2))
    scale = numpyro.sample("scale", dist.LogNormal())
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
        numpyro.sample("x", dist.MultivariateNormal(mean[y], scale * jnp.eye(x.shape[1])), obs=x)
"""


def python(code, cache, *arguments):
    environment = {k: v for k, v in os.environ.items() if "JAX" not in k} | {"XDG_CACHE_HOME": str(cache)}
    return subprocess.check_output([sys.executable, "-c", code, *map(str, arguments)], env=environment, text=True)


def test_the_start_is_light_and_the_cache_private(tmp_path):
    code = (
        "import sys; from ssl_prob.app import cli; from ssl_prob.runtime import cache; cli._prepare_process();"
        "print(sorted({'jax', 'numpy', 'pandas'} & set(sys.modules)), cache.folder)"
    )
    assert python(code, tmp_path) == f"[] {tmp_path}/ssl-prob\n"
    assert (tmp_path / "ssl-prob").stat().st_mode & 0o777 == 0o700
    (tmp_path / "ssl-prob").chmod(0o777)
    assert python(code, tmp_path) == "[] None\n"


@pytest.mark.slow
def test_kept_code_gives_the_same_advice_and_damaged_code_is_made_again(tmp_path):
    job, program = Job(tmp_path), tmp_path / "mine.py"
    program.write_text(PROGRAM)
    job.table.to_csv(job.path, index=False)

    def advise():
        arguments = *job.arguments, "--model", f"{program}:model", "--json"
        advice = json.loads(python("from ssl_prob.app.cli import app; app()", tmp_path, *arguments))
        return advice, {path: path.stat().st_mtime_ns for path in (tmp_path / "ssl-prob").iterdir()}

    compiled, kept = advise()
    damaged = min(kept, key=lambda path: path.stat().st_size)
    damaged.write_bytes(damaged.read_bytes()[:-9])
    loaded, now = advise()
    assert loaded == compiled and len(kept) > 10
    assert [path for path in now if now[path] != kept.get(path)] == [damaged]


def test_an_edit_beside_a_users_program_sets_kept_code_aside(tmp_path):
    code = (
        "import pathlib, sys; from ssl_prob.runtime import cache; cache.open_folder();"
        "folder = pathlib.Path(sys.argv[1]);"
        "cache.depend_on(folder / 'mine.py'); print(cache.read('key')); cache.write('key', b'code')"
    )
    assert [python(code, tmp_path, tmp_path) for _ in range(2)] == ["None\n", "b'code'\n"]
    (tmp_path / "helper.py").touch()
    assert python(code, tmp_path, tmp_path) == "None\n"


def test_only_old_code_is_removed(tmp_path):
    (folder := tmp_path / "ssl-prob").mkdir(mode=0o700)
    old, new, other = folder / ("0" * 64), folder / ("f" * 64), folder / "notes.txt"
    for path in (old, new, other):
        path.touch()
    for path in (old, other):
        os.utime(path, (0, 0))
    python("from ssl_prob.runtime import cache; cache.open_folder()", tmp_path)
    assert set(folder.iterdir()) == {new, other}


CAPTURING = """
import pathlib, jax, numpy as np, numpyro, numpyro.distributions as dist

units = np.loadtxt(pathlib.Path(__file__).with_name("units.txt"))
rescaled = jax.jit(lambda x: x * units)

def model(x, y=None):
    w = numpyro.sample("w", dist.Normal(0.0, 1.0).expand([2]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=rescaled(x) @ w), obs=y)
"""


@pytest.mark.slow
def test_an_array_that_a_program_reads_from_a_file_sets_kept_code_aside(tmp_path):
    (tmp_path / "mine.py").write_text(CAPTURING)
    code = (
        "import sys; from ssl_prob.runtime import cache; cache.open_folder(); import ssl_prob as sp;"
        "from ssl_prob.app.programs import named_model;"
        "print(sp.fit(named_model(sys.argv[1]), [[1.0, 2], [-1, 0]], [1, 0]).params['w'][0])"
    )
    weights = []
    for units in ("1 1", "-1 1"):
        (tmp_path / "units.txt").write_text(units)
        weights.append(float(python(code, tmp_path, f"{tmp_path}/mine.py:model")))
    assert weights[0] > 0.1 and weights[1] == pytest.approx(-weights[0])


def test_code_from_another_processor_or_backend_is_not_loaded(tmp_path, monkeypatch):
    def new_entries():
        before = set(cache.folder.iterdir())
        cache.stamp.cache_clear()
        compiling.recent.clear()
        compiling.jit(jnp.negative)(np.ones(2, np.float32))
        return len(set(cache.folder.iterdir()) - before)

    monkeypatch.setattr(compiling, "_named", lambda part: "negative" if part is jnp.negative else part)
    monkeypatch.setattr(executables, "deserialize_and_load", lambda *given: lambda constants, x: [-x])
    monkeypatch.setattr(executables, "serialize", lambda compiled: (b"code", None, None))
    monkeypatch.setattr(cache, "folder", tmp_path)
    monkeypatch.setattr(cache, "CPU_INFO", described := tmp_path / "cpuinfo")
    described.write_text("cpu MHz : 2000\nflags : sse2 avx512f\n")
    assert new_entries() == 1
    described.write_text("cpu MHz : 3000\nflags : sse2 avx512f\n")
    assert new_entries() == 0
    described.write_text("cpu MHz : 3000\nflags : sse2\n")
    assert new_entries() == 1
    other = SimpleNamespace(platform="gpu", device_kind="other", client=jax.devices()[0].client)
    monkeypatch.setattr(jax, "local_devices", lambda: [other])
    assert new_entries() == 1
    cache.stamp.cache_clear()
    compiling.recent.clear()
