import io
import json
import pickle
import zipfile

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import ssl_prob as sp
from ssl_prob.storage.archive import VERSION

rng = np.random.default_rng(0)
TRUTH = np.arange(40) % 2
X = rng.normal(size=(40, 2)) + 2 * TRUTH[:, None]
Y = [("cat", "NA")[k] if i < 12 else None for i, k in enumerate(TRUTH)]
FRAME = pd.DataFrame({"size": np.where(np.arange(40) == 3, np.nan, X[:, 0]), "colour": np.where(X[:, 1] > 1, "r", "b")})
DOCUMENTS = [("purr milk nap", "bark bone walk")[k] + " nap" * (i % 3) for i, k in enumerate(TRUTH)]


def linear(link):
    def program(x, y=None):
        w = numpyro.sample("w", dist.Normal(0.0, 1 / x.std(0)).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", link(x @ w), obs=y)

    return program


logit = linear(lambda z: dist.Bernoulli(logits=z))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model"
    sp.fit(sp.models.gaussian(), X, Y).save(path)
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (sp.models.gaussian(), X),
        (sp.models.mixed(), FRAME),
        (sp.models.logistic(), FRAME),
        (sp.models.multinomial(components=(1, 2)), DOCUMENTS),
    ],
)
def test_a_loaded_fit_is_the_same_fit(tmp_path, model, rows):
    fit = sp.fit(model, rows, Y)
    fit.save(tmp_path / "model")
    for again in (sp.load(tmp_path / "model"), pickle.loads(pickle.dumps(fit))):
        np.testing.assert_array_equal(again.predict_proba(rows), fit.predict_proba(rows))
        assert again.predict(rows).tolist() == fit.predict(rows).tolist()
        assert (repr(again), again.features, again.settings) == (repr(fit), fit.features, fit.settings)
        np.testing.assert_equal(jax.device_get(again.prior.statistics), jax.device_get(fit.prior.statistics))


@pytest.mark.slow
def test_a_users_program_is_named_again(tmp_path):
    fit = sp.fit(logit, X, Y)
    fit.save(tmp_path / "model")
    np.testing.assert_array_equal(sp.load(tmp_path / "model", logit).predict_proba(X), fit.predict_proba(X))
    with pytest.raises(ValueError, match="your own program 'program'"):
        sp.load(tmp_path / "model")
    for other in (linear(lambda z: dist.Bernoulli(logits=2 * z)), sp.models.gaussian()):
        with pytest.raises(ValueError, match="this is another"):
            sp.load(tmp_path / "model", other)


def test_a_regression(tmp_path):
    program = linear(lambda z: dist.Normal(z, 1.0))
    fit = sp.fit(program, X, X @ [1.5, -0.5])
    fit.save(tmp_path / "model")
    np.testing.assert_array_equal(sp.load(tmp_path / "model", program).predict(X), fit.predict(X))


def rewritten(path, target, **members):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, members.get(name, old.read(name)))
    return target


def test_a_newer_file_is_refused(saved, tmp_path):
    newer = json.dumps({"format": "ssl-prob model", "version": VERSION + 1})
    with pytest.raises(ValueError, match="newer ssl-prob"):
        sp.load(rewritten(saved, tmp_path / "m", **{"model.json": newer}))


def test_damage_is_refused_or_harmless(saved, tmp_path):
    whole, expected = saved.read_bytes(), sp.load(saved).predict_proba(X)
    flipped = [whole[:i] + bytes([whole[i] ^ 0x55]) + whole[i + 1 :] for i in range(0, len(whole), 23)]
    refused = 0
    for content in [b"", b"id,label\n", whole[:-30], *flipped]:
        (tmp_path / "m").write_bytes(content)
        try:
            fit = sp.load(tmp_path / "m")
        except ValueError as error:
            refused += 1
            assert "damaged" in str(error)
        else:
            np.testing.assert_array_equal(fit.predict_proba(X), expected)
    assert refused > len(flipped) / 2


def test_neither_a_pickle_nor_an_unknown_record_is_opened(saved, tmp_path):
    pickled = io.BytesIO()
    np.save(pickled, np.array([{}], dtype=object))
    unknown = json.dumps({"format": "ssl-prob model", "version": 1, "fit": {"collections.Counter": {}}})
    for members in ({"0.npy": pickled.getvalue()}, {"model.json": unknown}):
        with pytest.raises(ValueError, match="damaged"):
            sp.load(rewritten(saved, tmp_path / "m", **members))
