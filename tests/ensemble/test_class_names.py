"""The names of the classes as a start for "auto", with an encoder that knows three topics."""

import warnings
import zlib

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import ssl_prob as sp
from ssl_prob.api.fit_blend import starts_from_names
from ssl_prob.ensemble.solvers.centres import NAME_LABELS, ClassNames, NearestCentre
from ssl_prob.estimation.trial import trial_of
from ssl_prob.features.class_names import tag_descriptions, text_of
from ssl_prob.features.pretrained.model import Pretrained, pretrained
from ssl_prob.inference.learner import Folds
from ssl_prob.labels.evidence import UNLABELED, Likelihoods

WORDS = {
    "money": ["bank", "loan", "credit", "card", "interest", "mortgage", "cash", "debt"],
    "pets": ["dog", "cat", "puppy", "kitten", "leash", "collar", "vet", "paws"],
    "travel": ["train", "flight", "hotel", "ticket", "passport", "luggage", "beach", "visa"],
}
CLASSES = list(WORDS)
TOPIC = {word: name for name, words in WORDS.items() for word in [name, *words]}
NAMED = ("names", "names, neighbours")


def noise(word):
    return np.random.default_rng(zlib.crc32(word.encode())).normal(size=32)


def topical(texts):
    """A word's vector is its own noise, plus its topic's."""
    sums = np.array([sum(noise(w) + (w in TOPIC) * noise(f"{TOPIC.get(w)}!") for w in t.split()) for t in texts])
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def corpus(n=150, shares=None, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.choice(CLASSES, n, p=shares).astype(object)
    return [" ".join([*rng.choice(WORDS[name], 4), "as usual"]) for name in truth], truth


def first(truth, n):
    return np.where(np.arange(len(truth)) < n, truth, None)


TEXTS, TRUTH = corpus()
NEW, NEW_TRUTH = corpus(seed=1)


@pytest.fixture(scope="module")
def unlabeled():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return sp.fit("auto", TEXTS, None, encoder=topical, classes=CLASSES)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("card_arrival", "card arrival"),
        ("CardArrival", "card arrival"),
        ("ATMSupport", "atm support"),
        ("LOST-CARD", "lost card"),
        ("rec.sport.hockey", "rec sport hockey"),
        ("top 10 lists", "top 10 lists"),
        ("退款", "退款"),
        *((code, None) for code in (3, 2.5, True, "7", "A", "c17", "ABC123", "LABEL_0", "class B", "yes", "no", "?")),
    ],
)
def test_a_name_is_read_as_a_phrase_and_a_code_is_not(name, text):
    assert text_of(name, {}) == text
    assert text_of(name, {name: "As Written"}) == "As Written"
    assert tag_descriptions(name, {}, Pretrained("any", "onnx")) == ({1: text} if text else {})
    assert tag_descriptions(name, {}, pretrained(topical)) == {}


def test_names_alone_classify(unlabeled):
    assert np.mean(unlabeled.predict(NEW) == NEW_TRUTH) > 0.95
    assert unlabeled.names[-2:] == NAMED
    assert unlabeled.weights[-2:].sum() == pytest.approx(1)
    assert "names, neighbours" in repr(unlabeled)
    p = unlabeled.predict_proba(TEXTS)
    trial = trial_of(unlabeled, unlabeled.encode(TEXTS), unlabeled.labels(None, len(TEXTS)), 0)
    np.testing.assert_array_equal(trial.predictions(p), p)


def test_descriptions_speak_for_codes_in_a_frame():
    classes = {2: "flight hotel ticket", 0: "bank loan cash", 1: "dog cat vet"}
    X = pd.DataFrame({"size": np.arange(150) % 7, "text": TEXTS})
    fit = sp.fit("auto", X, [None] * len(X), encoder=topical, classes=classes)
    assert fit.classes.tolist() == [2, 0, 1]
    assert np.mean(np.array(CLASSES)[fit.predict(X)] == TRUTH) > 0.95


def test_a_class_with_most_of_the_rows_is_not_split():
    texts, truth = corpus(shares=[0.9, 0.06, 0.04])
    assert np.mean(sp.fit("auto", texts, None, encoder=topical, classes=CLASSES).predict(texts) == truth) > 0.95


@pytest.mark.parametrize("n", [1, 30])
def test_a_named_class_with_no_label_is_predicted_without_a_warning(n):
    y = first(np.where(TRUTH == "travel", None, TRUTH), n + 1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fit = sp.fit("auto", TEXTS, y, encoder=topical, classes=CLASSES)
    assert np.mean(fit.predict(NEW)[NEW_TRUTH == "travel"] == "travel") > 0.9


def test_a_code_with_no_label_keeps_its_warning():
    with pytest.warns(UserWarning, match="No row is labeled 'c17', so"):
        sp.fit("auto", TEXTS, None, encoder=topical, classes=[*CLASSES, "c17"])


def test_misleading_names_count_for_nothing():
    turned = dict(zip(CLASSES, np.roll(CLASSES, 1).tolist(), strict=True))
    codes = dict(zip(CLASSES, "ABC", strict=True))
    y = first(TRUTH, 30)
    misled = sp.fit(
        "auto", TEXTS, [turned.get(k) for k in y], encoder=topical, classes={name: name for name in turned.values()}
    )
    coded = sp.fit("auto", TEXTS, [codes.get(k) for k in y], encoder=topical)
    assert misled.names == coded.names
    np.testing.assert_allclose(misled.predict_proba(NEW), coded.predict_proba(NEW))


@pytest.mark.parametrize("n", [0, 12])
def test_a_saved_fit_predicts_and_is_refitted_alike(tmp_path, n):
    y = first(TRUTH, n)
    fit = sp.fit("auto", TEXTS, y, encoder=topical, classes={name: name for name in CLASSES})
    assert fit.names[-2:] == NAMED
    fit.save(tmp_path / "model")
    loaded = sp.load(tmp_path / "model", encoder=topical)
    np.testing.assert_array_equal(loaded.predict_proba(NEW), fit.predict_proba(NEW))
    p = fit.predict_proba(TEXTS)
    ours, theirs = (trial_of(f, f.encode(TEXTS), f.labels(y, 150), 0).predictions(p) for f in (fit, loaded))
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_the_first_batch_has_every_class():
    texts, truth = corpus(shares=[0.9, 0.06, 0.04])
    fit = sp.fit("auto", texts, None, encoder=topical, classes=CLASSES)
    surest = fit.predict_proba(texts).argmax(0)
    assert set(sp.select(fit, texts, None, 3).indices) == set(surest)
    assert set(truth[surest]) == set(CLASSES)
    assert len(set(sp.select(fit, texts, None, 8).indices)) == 8
    assert truth[sp.select(fit, texts, None, 1).indices].tolist() == ["money"]


def test_a_function_that_looks_vectors_up_still_works():
    table = dict(zip(TEXTS, topical(TEXTS), strict=True))

    def lookup(texts):
        return [table[text] for text in texts]

    assert not starts_from_names("auto", TEXTS, lookup, CLASSES, {})
    assert "names" not in sp.fit("auto", TEXTS, first(TRUTH, 12), encoder=lookup).names
    with pytest.warns(UserWarning, match="failed on the descriptions"):
        sp.fit("auto", TEXTS, first(TRUTH, 12), encoder=lookup, classes=dict.fromkeys(CLASSES, "some words"))


@pytest.mark.parametrize("item", [lambda i: f"id{i}", lambda i: np.full((2, 2, 3), i, np.uint8)])
def test_a_function_of_ids_or_images_is_given_no_name(item):
    seen = []

    def encoder(items):
        seen.extend(items)
        return [noise(str(one)) for one in items]

    fit = sp.fit("auto", [item(i) for i in range(40)], first(TRUTH[:40], 12), encoder=encoder)
    assert len(seen) == 40
    assert "names" not in fit.names


@pytest.mark.slow
def test_a_text_model_reads_the_names_that_come_with_the_labels():
    texts = ["My dog barks at night.", "The interest on my loan went up.", "Walking a puppy", "Pay off the mortgage"]
    fit = sp.fit("auto", texts, ["pet_care", "BankAccount", None, None], encoder="english")
    assert fit.names[-2:] == NAMED
    assert fit.predict(["The kitten will not eat.", "My card was charged twice."]).tolist() == [
        "pet_care",
        "BankAccount",
    ]


def test_the_description_of_one_class_finds_it_among_the_rest():
    y = np.where((np.arange(150) < 12) & (TRUTH != "pets"), 0.0, np.nan)
    fit = sp.fit("auto", TEXTS, y, encoder=topical, classes={0: None, 1: "dog cat vet"})
    p = fit.predict_proba(NEW)[:, 1]
    assert roc_auc_score(NEW_TRUTH == "pets", p) > 0.95


def test_when_names_are_a_start():
    assert starts_from_names("auto", TEXTS, topical, CLASSES, {})
    assert starts_from_names("auto", TEXTS, topical, [0, 1], {0: "bank loan", 1: "dog cat"})
    assert not starts_from_names("auto", TEXTS, topical, ["A", "pets"], {})
    assert not starts_from_names("auto", TEXTS, topical, None, {})
    assert not starts_from_names("auto", TEXTS, None, CLASSES, {})
    assert not starts_from_names(sp.models.logistic(), TEXTS, topical, CLASSES, {})
    assert not starts_from_names("auto", [np.zeros((2, 2, 3), np.uint8)], Pretrained("any", "images"), CLASSES, {})


def test_a_centre_is_the_rounded_sum_of_its_name_and_its_labels():
    z = topical(TEXTS)
    names = topical(CLASSES)
    codes = np.where(np.arange(150) < 60, np.searchsorted(CLASSES, TRUTH.astype(str)), UNLABELED)
    codes[codes == 2] = UNLABELED
    codes[100] = 2
    solver = NearestCentre(z, np.ones(150), ClassNames(names, np.zeros(3), 0))
    [centres] = solver.solve(Likelihoods(codes), Folds([], np.arange(150))).learned
    exact = NAME_LABELS * names + np.array([z[codes == k].sum(0) for k in range(3)])
    cosines = np.vecdot(centres.directions, exact) / np.linalg.norm(exact, axis=1)
    assert (cosines[:2] > 0.999).all()
    assert 0.95 < cosines[2] < 0.999  # the one labeled row cannot be had by taking the name away
