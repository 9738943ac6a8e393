"""`encoder=`, with small functions for the rules and with the real models for what only they can show."""

import json
import pickle
import shutil
import sqlite3
import zipfile
import zlib

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone

import ssl_prob as sp
from ssl_prob.features.pretrained import hub, store
from ssl_prob.features.pretrained import model as encoders
from ssl_prob.features.pretrained.runners import passages_of
from ssl_prob.runtime import progress
from tests.make_fixtures import FIXTURES, vowels

WORDS = {
    "pets": ["dog", "cat", "puppy", "kitten", "leash", "collar", "vet", "paws"],
    "money": ["bank", "loan", "credit", "card", "interest", "mortgage", "cash", "debt"],
}
LOGISTIC = sp.models.logistic()


def hashed(texts):
    """The mean of a fixed random vector for each word."""
    return np.array(
        [np.mean([np.random.default_rng(zlib.crc32(w.encode())).normal(size=12) for w in t.split()], 0) for t in texts]
    )


class Counting:
    def __init__(self):
        self.seen = []

    def __call__(self, texts):
        self.seen += texts
        return hashed(texts)


def corpus(n=80, labels=12, seed=0):
    rng, truth = np.random.default_rng(seed), np.array(["pets", "money"] * (n // 2))
    texts = [" ".join([*rng.choice(WORDS[name], 4), "about the usual things"]) for name in truth]
    return texts, [name if i < labels else None for i, name in enumerate(truth)], truth


@pytest.fixture(autouse=True)
def no_store(monkeypatch):
    monkeypatch.delenv(store.VARIABLE, raising=False)


@pytest.fixture(scope="module")
def blend():
    texts, y, _ = corpus()
    return sp.fit("auto", texts, y, encoder=hashed)


@pytest.mark.parametrize("model", [LOGISTIC, sp.models.gaussian("diag")])
def test_a_fit_with_an_encoder_is_the_fit_on_its_vectors(model):
    texts, y, _ = corpus()
    ours, plain = sp.fit(model, texts, y, encoder=hashed), sp.fit(model, hashed(texts), y)
    np.testing.assert_allclose(ours.predict_proba(texts), plain.predict_proba(hashed(texts)), atol=1e-12)
    assert sp.select(ours, texts, y, 3).indices.tolist() == sp.select(plain, hashed(texts), y, 3).indices.tolist()


@pytest.mark.parametrize("form", [np.array, pd.Series, pl.Series, lambda texts: np.array(texts)[:, None]])
def test_texts_in_any_container(form):
    texts, y, _ = corpus()
    expected = sp.fit(LOGISTIC, texts, y, encoder=hashed).predict_proba(texts)
    np.testing.assert_array_equal(sp.fit(LOGISTIC, form(texts), y, encoder=hashed).predict_proba(form(texts)), expected)


def test_fisher_takes_the_encoder():
    texts, y, _ = corpus()
    fit = sp.fit(LOGISTIC, texts, y, encoder=hashed)
    ours, plain = sp.fisher(LOGISTIC, fit.params, texts, encoder=hashed), sp.fisher(LOGISTIC, fit.params, hashed(texts))
    np.testing.assert_allclose(ours.conditional, plain.conditional)


def test_the_vectors_stand_beside_the_other_columns():
    texts, y, _ = corpus()
    size = np.random.default_rng(0).normal(size=80)
    frame = pd.DataFrame({"size": size, "note": texts, "shop": ["north", "south", "east", "west"] * 20})
    by_hand = pd.concat([pd.DataFrame(hashed(texts)).add_prefix("z"), frame[["size", "shop"]]], axis=1)
    fit = sp.fit(LOGISTIC, frame, y, encoder=hashed)
    np.testing.assert_allclose(fit.predict_proba(frame), sp.fit(LOGISTIC, by_hand, y).predict_proba(by_hand), atol=1e-9)
    with pytest.raises(ValueError, match="lacks columns.*note"):
        fit.predict(frame[["size", "shop"]])


def test_a_named_column_of_texts_arrives_as_vectors():
    def model(note, size, y=None):
        w = numpyro.sample("w", dist.Normal(0, 3).expand([note.shape[1]]).to_event(1))
        b = numpyro.sample("b", dist.Normal(0, 1))
        with numpyro.plate("rows", note.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=note @ w + b * size), obs=y)

    texts, y, _ = corpus()
    size = np.random.default_rng(0).normal(size=80)
    ours = sp.fit(model, pd.DataFrame({"note": texts, "size": size}), y, encoder=hashed)
    np.testing.assert_allclose(ours.params["w"], sp.fit(model, {"note": hashed(texts), "size": size}, y).params["w"])


def test_each_text_is_embedded_once():
    texts, y, _ = corpus()
    fit = sp.fit(LOGISTIC, texts * 2, y * 2, encoder=(counting := Counting()))
    fit.predict([*texts, "a new dog"])
    assert sorted(counting.seen) == sorted({*texts, "a new dog"})


def test_a_blank_text_is_predicted_with_a_warning():
    texts, y, _ = corpus()
    with pytest.warns(sp.FitWarning, match="row 1, 2 of X is blank"):
        sp.fit(LOGISTIC, texts, y, encoder=hashed).predict(["dog", " ", None])


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (lambda texts: np.ones(len(texts)), "a row for each of the"),
        (lambda texts: np.ones((2, 3)), r"the shape \(2, 3\)"),
        (lambda texts: np.full((len(texts), 3), np.nan), "NaN or infinity"),
        ("englsh", 'must be "english", "multilingual", "image"'),
        (3, "must be"),
    ],
)
def test_a_bad_encoder_is_refused(encoder, message):
    with pytest.raises(ValueError, match=message):
        sp.fit(LOGISTIC, *corpus()[:2], encoder=encoder)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(hub._PACKAGES, "text", ("not_installed",))
    with pytest.raises(ValueError, match=r"not_installed.*\[text\]"):
        encoders.pretrained("english")


def test_no_network_gives_the_remedy(monkeypatch):
    def fail(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.snapshot_download", fail)
    with pytest.raises(ValueError, match="no route.*give its folder"):
        encoders.pretrained("english")


def test_a_folder_with_pickles_or_its_own_code_is_refused(tmp_path):
    (tmp_path / "pytorch_model.bin").write_bytes(b"")
    with pytest.raises(ValueError, match="Other formats can hold code"):
        encoders.pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"")
    (tmp_path / "modules.json").write_text(json.dumps([{"type": "custom.Module"}]))
    with pytest.raises(ValueError, match="its own code, which is never run"):
        encoders.pretrained(tmp_path)


def test_a_saved_fit_asks_for_its_function(tmp_path):
    texts, y, _ = corpus()
    (fit := sp.fit(LOGISTIC, texts, y, encoder=hashed)).save(path := tmp_path / "model.sslprob")
    with pytest.raises(ValueError, match="function 'hashed'.*encoder="):
        sp.load(path)
    np.testing.assert_array_equal(sp.load(path, encoder=hashed).predict_proba(texts), fit.predict_proba(texts))
    with pytest.warns(sp.FitWarning, match="must give the same vectors"):
        sp.load(path, encoder=Counting())


def test_the_estimator_takes_an_encoder():
    texts, y, truth = corpus()
    estimator = clone(sp.Classifier(LOGISTIC, encoder=hashed)).fit(texts, y)
    assert pickle.loads(pickle.dumps(estimator)).score(texts, truth) > 0.9


def test_a_first_batch_is_spread_over_the_vectors():
    texts = pd.Series(corpus()[0], index=np.arange(80) + 100)
    batch = sp.select(None, texts, None, 4, encoder=hashed)
    assert batch.indices.tolist() == sp.select(None, hashed(texts), None, 4).indices.tolist()
    assert batch.index.tolist() == (batch.indices + 100).tolist()


@pytest.mark.parametrize("seed", range(5))
def test_passages_hold_the_whole_text(seed):
    rng = np.random.default_rng(seed)
    n, most = rng.integers(0, 200), rng.integers(1, 50)
    parts = passages_of(text := "word " * n, [(5 * i, 5 * i + 4) for i in range(n)], most)
    assert "".join(parts) == text and max(len(part.split()) for part in parts) <= most


@pytest.mark.slow
class TestAuto:
    def test_it_keeps_its_word_members_and_gains_a_generative_one(self, blend):
        texts, y, truth = corpus()
        assert {"logistic", "gaussian, isotropic", "words: multinomial"} <= set(blend.names)
        assert np.mean(blend.predict(texts) == truth) > 0.95
        value = sp.value(blend, texts, y)
        assert value.equivalent_labels > value.n_labeled and any(
            "member 'gaussian, isotropic'" in note for note in value.notes
        )

    def test_a_text_of_unknown_words_is_left_to_the_vectors(self, blend):
        """Even with one known word, which would decide for the word members."""
        text = ["prestamo hipoteca deuda efectivo dog"]
        own = [i for i, name in enumerate(blend.names) if ":" not in name]
        p = np.array([blend.members[i].predict_proba(text)[0] ** (1 / blend._temperatures[i]) for i in own])
        expected = (blend.weights[own] @ np.sqrt(p / p.sum(1, keepdims=True))) ** 2
        np.testing.assert_allclose(blend.predict_proba(text)[0], expected / expected.sum(), atol=1e-9)

    def test_it_is_saved_whole_with_one_vocabulary(self, blend, tmp_path):
        blend.save(path := tmp_path / "model.sslprob")
        texts = [*corpus(seed=1)[0], "prestamo hipoteca deuda"]
        np.testing.assert_array_equal(sp.load(path, encoder=hashed).predict_proba(texts), blend.predict_proba(texts))
        assert zipfile.ZipFile(path).read("model.json").count(b'"mortgage"') <= 2

    @pytest.mark.parametrize("texts", [["dog cat", "bank loan"], ["dog cat", "bank loan", "dog cat"], ["a dog"] * 3])
    def test_fewer_rows_than_dimensions(self, texts):
        fit = sp.fit("auto", texts, ["pets", "money", None][: len(texts)], encoder=hashed)
        p = fit.predict_proba(["dog cat", "something else"])
        assert np.isfinite(p).all() and (p[0, 1] > 0.5 or len(set(texts)) == 1)

    @pytest.mark.parametrize("version", [2, 3])
    def test_a_saved_fit_of_tags_predicts_as_it_did(self, version):
        folder = FIXTURES / f"format-{version}-encoder"
        expected = json.loads((folder / "auto-tags.json").read_text())
        fit = sp.load(folder / "auto-tags.sslprob", encoder=vowels)
        assert fit.classes.tolist() == ["bark", "purr"]
        np.testing.assert_allclose(fit.predict_proba(pd.DataFrame(expected["X"])), expected["probabilities"], atol=1e-9)

    def test_another_column_can_decide(self):
        texts, _, _ = corpus(200)
        size = np.random.default_rng(0).normal(size=200)
        frame, truth = pd.DataFrame({"note": texts, "size": 1000 * size}), 1.0 * (size > 0)
        fit = sp.fit("auto", frame, np.where(np.arange(200) < 40, truth, np.nan), encoder=hashed)
        assert np.mean(fit.predict(frame) == truth) > 0.9


LABELED = {
    "My dog keeps barking at night.": "pets",
    "The kitten will not eat her food.": "pets",
    "Our rabbit needs to see a vet.": "pets",
    "I would like to open a savings account.": "money",
    "The interest on my loan went up.": "money",
    "My credit card was charged twice.": "money",
}
UNLABELED = [
    "The parrot has lost some feathers.",
    "How often should a puppy be walked?",
    "My cat sleeps all day long.",
    "Can I pay off the mortgage early?",
    "The bank refused my transfer.",
    "Where can I withdraw some cash?",
]
SENTENCES, LABELS = [*LABELED, *UNLABELED], [*LABELED.values(), *[None] * 6]


@pytest.mark.slow
class TestEnglish:
    def test_it_knows_words_that_no_label_has(self, tmp_path):
        fit = sp.fit(LOGISTIC, SENTENCES, LABELS, encoder="english")
        assert fit.predict(UNLABELED).tolist() == ["pets"] * 3 + ["money"] * 3
        fit.save(path := tmp_path / "model.sslprob")
        document = zipfile.ZipFile(path).read("model.json").decode()
        assert all(part in document for part in encoders.NAMED["english"])
        new = ["A hamster escaped from its cage.", "What is the exchange rate?"]
        np.testing.assert_array_equal(sp.load(path).predict_proba(new), fit.predict_proba(new))

    @pytest.mark.extras
    def test_it_agrees_with_the_reference_library(self):
        library = pytest.importorskip("sentence_transformers")
        name = "sentence-transformers/all-MiniLM-L6-v2"
        expected = library.SentenceTransformer(str(hub.downloaded(name, None, False))).encode(SENTENCES)
        assert np.sum(encoders.pretrained("english")(SENTENCES) * expected, axis=1).min() > 0.97  # 8-bit weights
        np.testing.assert_allclose(encoders.pretrained(name)(SENTENCES), expected, atol=1e-5)

    def test_the_end_of_a_long_document_counts(self):
        start, english = "The minutes of the last meeting were read and approved. " * 60, encoders.pretrained("english")
        pets, money = english([start + "My dog chased the cat. " * 60, start + "The bank raised my interest. " * 60])
        [dog] = english(["a dog and a cat"])
        assert pets @ dog > money @ dog + 0.1

    def test_a_run_that_is_cut_short_goes_on_where_it_was(self, tmp_path, monkeypatch):
        texts, calls = [f"text number {i}" for i in range(3 * encoders.BATCH)], []

        def interrupt(line):
            if calls.append(line) or len(calls) == 2:
                raise KeyboardInterrupt

        with store.kept_in(tmp_path), progress.reported_to(interrupt):
            with pytest.raises(KeyboardInterrupt):
                encoders.pretrained("english")(texts)
            encoders._shared.cache_clear()  # as in a new process
            resumed = encoders.pretrained("english")(texts[::-1])[::-1]
        assert calls[2].endswith(f"0 of {2 * encoders.BATCH}")
        assert sqlite3.connect(tmp_path / store.FILE).execute("SELECT count(*) FROM vectors").fetchone() == (192,)
        np.testing.assert_array_equal(resumed, encoders.pretrained("english")(texts))

    def test_a_folder_may_move_but_not_change(self, tmp_path):
        shutil.copytree(hub.downloaded(*encoders.NAMED["english"], True), first := tmp_path / "first")
        (fit := sp.fit(LOGISTIC, SENTENCES, LABELS, encoder=first)).save(path := tmp_path / "model.sslprob")
        first.rename(second := tmp_path / "second")
        encoders._loaded.cache_clear()
        with pytest.raises(ValueError, match="gone or changed"):
            sp.load(path).predict(["A text that it has not seen."])
        np.testing.assert_array_equal(
            sp.load(path, encoder=second).predict_proba(UNLABELED), fit.predict_proba(UNLABELED)
        )
        (second / "config.json").write_text("{}")
        with pytest.raises(ValueError, match="was fitted with the encoder"):
            sp.load(path, encoder=second)

    @pytest.mark.parametrize(
        ("X", "message"),
        [
            ([f"photos/{i}.jpg" for i in range(12)], 'Use the encoder "image"'),
            (np.ones((12, 3)), "reads texts, and X holds none"),
            (pd.DataFrame({"size": range(12)}), "finds no column of texts"),
        ],
    )
    def test_what_is_no_text_is_refused(self, X, message):
        with pytest.raises(ValueError, match=message):
            sp.fit(LOGISTIC, X, LABELS, encoder="english")


@pytest.mark.slow
@pytest.mark.extras
def test_a_model_labeled_in_english_reads_other_languages():
    pytest.importorskip("sentence_transformers")
    abroad = {
        "Mi perro no quiere comer.": "pets",
        "Necesito un préstamo del banco.": "money",
        "Die Katze muss zum Tierarzt.": "pets",
        "Meine Kreditkarte wurde gesperrt.": "money",
        "我的狗生病了。": "pets",
        "我想开一个银行账户。": "money",
    }
    fit = sp.fit("auto", SENTENCES, LABELS, encoder="multilingual")
    assert fit.predict(list(abroad)).tolist() == list(abroad.values())


def drawn(shape, seed):
    from PIL import Image, ImageDraw

    rng, image = np.random.default_rng(seed), Image.new("RGB", (96, 96), "white")
    left, top = rng.integers(5, 35, 2).tolist()
    getattr(ImageDraw.Draw(image), shape)((left, top, left + 55, top + 55), tuple(rng.integers(0, 200, 3).tolist()))
    return image


@pytest.mark.slow
@pytest.mark.extras
def test_images_as_paths_pictures_or_arrays(tmp_path):
    pytest.importorskip("sentence_transformers")
    truth = ["ellipse", "rectangle"] * 6
    pictures, paths = [drawn(shape, i) for i, shape in enumerate(truth)], [tmp_path / f"{i}.png" for i in range(12)]
    for picture, path in zip(pictures, paths, strict=True):
        picture.save(path)
    fit = sp.fit(LOGISTIC, paths, [*truth[:6], *[None] * 6], encoder="image")
    assert fit.predict(paths).tolist() == truth
    for same in (pictures[:2], np.array(pictures[:2]), pd.DataFrame({"file": map(str, paths[:2])})):
        np.testing.assert_allclose(fit.predict_proba(same), fit.predict_proba(paths[:2]), atol=1e-4)
    (tmp_path / "cut.png").write_bytes(paths[0].read_bytes()[:60])
    for name in ("cut.png", "absent.png"):
        with pytest.raises(ValueError, match=f"{name}' cannot be read.*Correct its path"):
            fit.predict([paths[0], tmp_path / name])
