"""The model "auto". Tables share one shape, so that the members compile once."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.datasets import make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import ssl_prob as sp
from ssl_prob.api.value import evidence
from ssl_prob.api.value_input import value_input
from ssl_prob.ensemble import fitted
from ssl_prob.estimation import refits
from ssl_prob.features.matrix import learn_features
from ssl_prob.features.transforms import View
from ssl_prob.features.views import compact, learn_views
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.runtime.precision import in_float64

N = 400


def moons(seed=0):
    x, truth = make_moons(N, noise=0.06, random_state=seed)
    return np.c_[x, x @ [[1, 1], [0.5, -0.5]]], truth


def first(truth, n):
    return np.where(np.arange(len(truth)) < n, truth, np.nan)


@pytest.fixture(scope="module")
def fit():
    x, truth = moons()
    return sp.fit("auto", x, first(truth, 12))


@pytest.mark.slow
def test_it_finds_what_a_line_cannot(fit):
    (x, truth), (new, new_truth) = moons(), moons(1)
    peer = LogisticRegression().fit(x[:12], truth[:12])
    assert np.mean(fit.predict(new) == new_truth) > max(0.97, peer.score(new, new_truth) + 0.08)
    assert log_loss(new_truth, fit.predict_proba(new)) < log_loss(new_truth, peer.predict_proba(new))
    assert fit.names[fit.weights.argmax()] == "logistic, graph" and fit.converged


def test_it_lists_plain_fits_and_blends_them(fit):
    x, truth = moons(1)
    sharpened = [member.predict_proba(x) ** (1 / t) for member, t in zip(fit.members, fit._temperatures, strict=True)]
    blended = sum(w * np.sqrt(p / p.sum(1, keepdims=True)) for w, p in zip(fit.weights, sharpened, strict=True)) ** 2
    blended /= blended.sum(1, keepdims=True)
    assert fit.predict_proba(x) == pytest.approx(blended, abs=1e-6) and fit.weights.sum() == pytest.approx(1)
    assert fit.log_likelihood(x, truth) == pytest.approx(-log_loss(truth, blended, normalize=False), rel=1e-5)
    assert all(name in repr(fit) for name in fit.names) and fit.members[0].kind == "discriminative"
    with pytest.raises(AttributeError, match=r"members\[i\].params"):
        _ = fit.params


@pytest.mark.slow
def test_every_verb_takes_it(fit, tmp_path):
    x, truth = moons()
    y = first(truth, 12)
    value = sp.value(fit, x, y)
    assert value.verdict == "helps" and value.equivalent_labels > 12 and value.supported_labels > 12
    assert len(set(sp.select(fit, x, y, 5).indices) - set(range(12))) == 5
    fit.save(tmp_path / "fit")
    for again in (sp.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert np.array_equal(again.predict_proba(x), fit.predict_proba(x))


def test_kept_predictions_are_those_of_a_new_cross_validation(fit):
    x, truth = moons()
    codes = np.where(np.arange(N) < 12, truth, -1)
    comparison = value_input(fit, x, first(truth, 12), None).comparison
    again = in_float64(refits.held_out)(
        comparison.learners, Likelihoods(codes), refits.folds_of(codes), comparison.copies
    )
    assert comparison.held_out == pytest.approx(again, abs=1e-3)
    assert value_input(fit, x, first(truth, 13), None).comparison.held_out is None


def test_a_row_is_predicted_alike_in_any_company(fit, monkeypatch):
    x = moons(1)[0]
    whole = fit.predict_proba(x)
    monkeypatch.setattr(fitted, "KEPT_ROWS", 64)
    monkeypatch.setattr(fitted, "BLOCK_ROWS", 64)
    assert fit.predict_proba(x[::-1])[::-1] == pytest.approx(whole, abs=1e-6)
    assert fit.predict_proba(x[:0]).shape == (0, 2) and np.isfinite(fit.predict_proba(1e9 * x[:3])).all()


def test_clusters_that_are_not_classes_do_no_harm():
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=(2, N, 4)) + rng.integers(2, size=(2, N, 1)) * [0, 8, 8, 8]
    truth, new_truth = x[:, 0] > 0, new[:, 0] > 0
    fit, peer = sp.fit("auto", x, first(truth, 30)), LogisticRegression().fit(x[:30], truth[:30])
    assert np.mean(fit.predict(new) == new_truth) > peer.score(new, new_truth) - 0.03


@pytest.mark.slow
def test_random_labels_are_not_learned():
    x, noise = moons()[0], np.random.default_rng(0).integers(2, size=N)
    fit = sp.fit("auto", x, first(noise, 60))
    value = evidence(fit, x, first(noise, 60), random_rows=range(60))
    assert value.accuracy.interval[0] < 0.5 and value.interval[0] < 0 < value.interval[1]
    assert fit.predict_proba(x).max(1).mean() < 0.65


@pytest.mark.slow
def test_with_many_labels_the_blend_is_calibrated():
    (x, truth), (new, new_truth) = (make_moons(N, noise=0.3, random_state=seed) for seed in (0, 1))
    fit = sp.fit("auto", np.tile(x, 2), first(truth, 120))
    p = fit.predict_proba(np.tile(new, 2))
    assert p.sum(1) == pytest.approx(1) and p.max(1).mean() == pytest.approx(
        np.mean(p.argmax(1) == new_truth), abs=0.05
    )


def test_a_frame_with_categories_and_gaps():
    x, truth = moons()
    kind = pd.Series(np.where(truth, "tall", "short")).mask(np.arange(N) % 7 == 0)
    frame = pd.DataFrame({"a": np.where(np.arange(N) % 5, x[:, 0], np.nan), "b": x[:, 1], "kind": kind, "same": 1})
    names = np.array(["cat", "dog"])[truth]
    fit = sp.fit("auto", frame, [*names[:12], *[None] * (N - 12)])
    assert np.mean(fit.predict(frame[frame.columns[::-1]]) == names) > 0.9
    assert np.isfinite(fit.predict_proba(frame.assign(kind="new"))).all()


@pytest.mark.slow
def test_hundreds_of_categories_decide_the_class():
    rng = np.random.default_rng(0)
    shop = rng.integers(300, size=3000)
    frame, truth = pd.DataFrame({"shop": shop.astype(str), "noise": rng.normal(size=3000)}), shop % 2
    fit = sp.fit("auto", frame[:1500], first(truth[:1500], 1000))
    assert np.mean(fit.predict(frame[1500:]) == truth[1500:]) > 0.96


def test_one_label_and_a_declared_class():
    x = moons()[0]
    with pytest.warns(sp.FitWarning, match="No row is labeled 1"):
        fit = sp.fit("auto", x, first(np.zeros(N), 1), classes=[0, 1])
    assert fit.weights == pytest.approx(fit._prior / fit._prior.sum()) and np.isfinite(fit.predict_proba(x)).all()


def test_a_sample_stands_for_a_large_pool(monkeypatch):
    monkeypatch.setattr(refits, "MOST_ROWS", N)
    x, truth = map(np.concatenate, zip(moons(), moons(1), moons(2), strict=True))
    fit = sp.fit("auto", x, first(truth, 12))
    assert (fit.n_unlabeled, fit.members[0].n_unlabeled) == (3 * N - 12, N - 12)
    assert np.mean(fit.predict(x) == truth) > 0.95


@pytest.mark.slow
def test_documents():
    rng, truth = np.random.default_rng(0), np.arange(N) % 2
    words = np.where(rng.random((N, 14)) < 0.4, rng.integers(60, size=(N, 14)) + 60 * truth[:, None], 0)
    documents = [" ".join(f"w{w or rng.integers(120, 200)}" for w in row) for row in words]
    fit = sp.fit("auto", documents, first(truth, 6))
    with pytest.warns(sp.FitWarning, match="row 400, 401 of X .* nothing to go on"):
        p = fit.predict_proba([*documents, "", "unseen words"])
    assert np.mean(p[:N].argmax(1) == truth) > max(0.93, np.mean(fit.members[0].predict(documents) == truth) + 0.1)
    assert "multinomial" in fit.names and np.isfinite(p).all()
    assert all(sparse.issparse(fit.members[i].pool(documents).x) for i in (0, -1))
    assert evidence(fit, documents, first(truth, 6)).gain > 0.05


def topical_documents(rng, n):
    """Four classes, with a long tail of rare words."""
    truth, ranks = np.arange(n) % 4, rng.zipf(1.15, (n, 30)) % 5000
    words = np.where(rng.random(ranks.shape) < 0.15, ranks + 5000 * (1 + truth[:, None]), ranks)
    return [" ".join(f"w{word}" for word in row) for row in words], truth


@pytest.mark.slow
def test_naive_bayes_is_as_sure_of_new_documents_as_of_its_own():
    (documents, truth), (new, _) = (topical_documents(np.random.default_rng(seed), 1200) for seed in (0, 1))
    fit = sp.fit("auto", documents, first(truth, 80))
    member, temperature, novelty = fit.members[-1], fit._temperatures[-1], fit._novelty

    def confidence(texts, stretched):
        factors = novelty.factors(member.pool(texts).x) if stretched else 1
        return softmax(factors * np.log(member.predict_proba(texts)) / temperature, axis=1).max(1).mean()

    own = confidence(documents, False)
    assert confidence(documents, True) == own
    assert abs(confidence(new, True) - own) < (own - confidence(new, False)) / 3


@pytest.mark.slow
def test_the_supervised_member_for_documents_is_the_tuned_logistic_regression(monkeypatch):
    monkeypatch.setattr("ssl_prob.ensemble.search.rounded_params", lambda model, params, *_: params)  # before rounding
    documents, truth = topical_documents(np.random.default_rng(0), N)
    labeled = np.r_[np.arange(16), 16 + 4 * np.arange(20)]
    member = sp.fit("auto", documents, np.where(np.isin(np.arange(N), labeled), truth, np.nan)).members[0]
    x = member.pool(documents).x / 100
    peer = LogisticRegression(C=100, class_weight="balanced", fit_intercept=False, tol=1e-8, max_iter=1000)
    assert member.predict_proba(documents) == pytest.approx(
        peer.fit(x[labeled], truth[labeled]).predict_proba(x), abs=0.01
    )


@pytest.mark.parametrize(
    "option",
    [
        {"method": "em"},
        {"unlabeled_weight": 0.5},
        {"class_shares": np.ones(2)},
        {"tol": 0},
        {"hard": True},
        {"seed": -1},
    ],
)
def test_options_of_one_program_are_refused(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        sp.fit("auto", *moons(), **option)


def awkward_tables():
    rng = np.random.default_rng(0)
    return {
        "two rows": rng.normal(size=(2, 3)),
        "constant": np.ones((30, 2)),
        "three places": rng.integers(3, size=(600, 1)).astype(float),
        "wide": rng.normal(size=(20, 300)),
        "heavy": np.c_[rng.standard_cauchy((200, 2)), np.r_[1e15, np.zeros(199)]],
        "narrow sparse": sparse.random_array((60, 5), density=0.3, rng=rng, format="csr"),
        "signed sparse": sparse.random_array((60, 400), density=0.01, rng=rng, format="csr") * -1,
        "empty sparse": sparse.csr_array((60, 400)),
    }


@pytest.mark.parametrize(("name", "x"), awkward_tables().items(), ids=list(awkward_tables()))
def test_views_are_finite_and_repeat_on_the_same_rows(name, x):
    views = learn_views(x, 2)
    for view in (*views[:3], *[compact(views.plain, 0)] * (not sparse.issparse(views.plain.z))):
        z, steps = view.z, view.steps
        again = View(learn_features(x), steps, z.shape[1])(x)
        assert abs(again - z).max() < 1e-6 and abs(z).max() < 100


@pytest.mark.slow
def test_views_ignore_the_units_of_columns():
    x = np.c_[moons()[0], np.random.default_rng(0).lognormal(size=N)]
    for before, after in zip(learn_views(x, 2)[:3], learn_views(x * [1e-6, 1, 1e3, 1e9, 5] + 1e-3, 2)[:3], strict=True):
        assert after.z @ after.z.T == pytest.approx(before.z @ before.z.T, abs=1e-3)
