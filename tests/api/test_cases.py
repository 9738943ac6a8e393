"""Small inputs on which tools of this kind have failed their users."""

import gc
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import norm
from sklearn.model_selection import cross_validate

import ssl_prob as sp
from ssl_prob.errors import FitWarning
from tests.labeling import Job, read_csv

GAUSSIAN = sp.models.gaussian()


def blobs(labeled, rows=120):
    truth = np.arange(rows) % 2
    X = np.random.default_rng(0).normal(size=(rows, 2)) + np.outer(truth, [3, 0])
    return X, np.where(np.arange(rows) < labeled, truth, np.nan), truth


@pytest.mark.slow
@pytest.mark.parametrize("model", [GAUSSIAN, "auto"])
def test_blanks_are_no_class(model):
    X = [[0.0], [5.0], [0.2], [4.8]]
    fit = sp.fit(model, X, ["cat", "dog", "", None])
    assert fit.classes.tolist() == ["cat", "dog"]
    assert fit.predict(X).tolist() == ["cat", "dog", "cat", "dog"]


@pytest.mark.slow
def test_minus_one_is_a_class():
    X = [[0.0], [5.0], [0.2], [4.8]]
    assert sp.fit(GAUSSIAN, X, [-1, 1, None, None]).predict(X).tolist() == [-1, 1, -1, 1]
    with pytest.raises(ValueError, match="missing_label"):
        sp.fit(GAUSSIAN, X, [-1, 0, 1, 0])
    assert sp.fit(GAUSSIAN, X, [-1, 0, 1, 0], classes=[-1, 0, 1]).classes.tolist() == [-1, 0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("model", [GAUSSIAN, sp.models.logistic()])
def test_few_labels_and_degenerate_columns(model):
    X = np.random.default_rng(0).normal(size=(30, 50))
    X[:, :5], X[:, 5:10] = 7.0, X[:, 10:15]
    fit = sp.fit(model, X, [0, 1, 0, 1] + [None] * 26)
    assert fit.converged and all(np.isfinite(value).all() for value in fit.params.values())
    np.testing.assert_allclose(fit.predict_proba(X).sum(1), 1)
    assert fit.predict(X[:4]).tolist() == [0, 1, 0, 1]


@pytest.mark.slow
def test_a_feature_that_was_always_one():
    fit = sp.fit(sp.models.bernoulli(smoothing=1), [[1], [1], [1]], ["A", "A", "B"])
    joint = np.array([0.6 / 4, 0.4 / 3])
    np.testing.assert_allclose(fit.predict_proba([[0]]), [joint / joint.sum()], atol=1e-6)


@pytest.mark.slow
def test_a_new_category_or_word_is_ignored():
    fit = sp.fit(sp.models.categorical(), pd.DataFrame({"c": ["r", "r", "b"]}), ["A", "A", "B"])
    np.testing.assert_allclose(fit.predict_proba(pd.DataFrame({"c": ["new"]})), [[0.6, 0.4]], atol=1e-6)
    fit = sp.fit(sp.models.multinomial(), ["purr milk", "bark bone", "milk"], ["cat", "dog", None])
    with pytest.warns(FitWarning, match="row 2 of X.*nothing to go on"):
        known, mixed, unknown = fit.predict_proba(["purr", "purr zebra", "zebra"])
    np.testing.assert_allclose(mixed, known)
    np.testing.assert_allclose(unknown, fit.params["share"])


def test_a_declared_class_without_labels():
    X, _, truth = blobs(0)
    with pytest.warns(FitWarning, match="'C'"):
        fit = sp.fit(GAUSSIAN, X, ["AB"[k] for k in truth[:12]] + [None] * 108, classes=["A", "B", "C"])
    probabilities = fit.predict_proba(X)
    assert probabilities.shape == (120, 3) and np.isfinite(probabilities).all()
    assert np.mean(probabilities[:, :2].argmax(1) == truth) > 0.85  # at best 0.93, and C takes some of the pool


@pytest.mark.parametrize("labeled", [0, 1])
def test_a_first_batch_is_varied(tmp_path, labeled):
    job = Job(tmp_path, labeled)
    group = np.repeat([0, 1, 2, 3], [105, 5, 5, 5])
    job.table["size"] += 40 * (group % 2)
    job.table["mass"] += 40 * (group // 2)
    result = job.run("--next", 6)
    assert result.exit_code == 0 and "Cannot tell yet" in result.stdout
    assert set(group[job.table["tag"].isin(read_csv(job.sheet)["tag"])]) == {0, 1, 2, 3}


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["auto", "fisher"])
def test_duplicate_candidates(strategy):
    X = np.array([-2, -1.5, 1.5, 2] + [-1, 0, 1] * 4)[:, None]
    y = [0, 0, 1, 1] + [None] * 12
    chosen = sp.select(sp.fit(GAUSSIAN, X, y), X, y, 8, strategy=strategy).indices
    assert len(set(chosen)) == 8 and min(chosen) >= 4


@pytest.mark.slow
def test_the_last_rows(tmp_path):
    job = Job(tmp_path, labeled=117)
    assert sorted(job.advise(20)["batch"]["ids"]) == list(job.truth)[-3:]
    job.answer()
    assert "all rows are labeled" in job.run("--next", 20).stdout
    assert read_csv(job.sheet).empty and job.labels() == job.truth


@pytest.mark.slow
def test_five_rounds_of_four(tmp_path):
    job, asked = Job(tmp_path), []
    for _ in range(5):
        asked += job.advise(4)["batch"]["ids"]
        job.answer()
    job.advise()
    assert len(set(asked)) == 20
    assert job.labels() == {id_: job.truth[id_] for id_ in [*list(job.truth)[:12], *asked]}


def test_a_frame_keeps_its_index_and_matches_columns_by_name():
    X, y, _ = blobs(12)
    frame = pd.DataFrame(X, [f"r{i}" for i in np.random.default_rng(0).permutation(120)], ["a", "b"])
    fit = sp.fit(GAUSSIAN, frame, y)
    np.testing.assert_array_equal(fit.predict_proba(frame[["b", "a"]]), fit.predict_proba(X))
    batch = sp.select(fit, frame, y, 4)
    assert list(batch.index) == list(frame.index[batch.indices])


@pytest.mark.slow
def test_wide_sparse_counts_stay_sparse(monkeypatch):
    rng, (n, d) = np.random.default_rng(0), (5_000, 50_000)
    truth = np.arange(n) % 2
    words = np.hstack([rng.integers(d, size=(n, 10)), rng.integers(20, size=(n, 10)) + 15 * truth[:, None]])
    X = sparse.csr_array((np.ones(words.size), (np.repeat(np.arange(n), 20), words.ravel())), shape=(n, d))
    y = np.where(np.arange(n) < 40, truth, np.nan)
    resource = pytest.importorskip("resource")

    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    # The peak misses pages of zeros that are never written, so SciPy's dense copies are also measured.
    copied, before = [0], peak()
    for kind in (sparse.csr_array, sparse.csc_array, sparse.coo_array):

        def toarray(self, *args, real=kind.toarray, **options):
            copied.append(np.prod(self.shape))
            return real(self, *args, **options)

        monkeypatch.setattr(kind, "toarray", toarray)
    fit = sp.fit(sp.models.multinomial(), X, y)
    accuracy, value, batch = np.mean(fit.predict(X) == truth), sp.value(fit, X, y), sp.select(fit, X, y, 5)
    assert 0 < sp.fisher(fit.model, fit.params, X).risk(40, 4_960, prior=True) < np.inf
    assert max(copied) < n * d / 10 and peak() - before < n * d * 8 / 2
    assert accuracy > 0.9 and value.equivalent_labels >= 40 and len(set(batch.indices)) == 5


def test_only_labeled_rows_are_scored():
    X, y, truth = blobs(40, 5_000)
    result = cross_validate(
        sp.Classifier(GAUSSIAN), X, y, cv=sp.LabeledKFold(2), return_estimator=True, return_indices=True
    )
    assert sorted(np.concatenate(result["indices"]["test"])) == list(range(40))
    for estimator, rows, score in zip(
        result["estimator"], result["indices"]["test"], result["test_score"], strict=True
    ):
        assert estimator.fit_.n_unlabeled == 4_960
        assert score == np.mean(estimator.predict(X[rows]) == truth[rows])
    assert estimator.score(X, y) == np.mean(estimator.predict(X[:40]) == truth[:40])


def unit_gaussians(x, y=None):
    mean = numpyro.sample("mean", dist.Normal(0.0, 10.0).expand([2]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Categorical(jnp.array([0.5, 0.5])), obs=y)
        numpyro.sample("x", dist.Normal(mean[y][..., None], 1.0).to_event(1), obs=x)


def test_a_known_log_likelihood():
    X, y = [[-2.0], [2.0], [-1.8], [2.1]], [0, 1, None, None]
    fit = sp.fit(unit_gaussians, X, y)
    fit.params["mean"][:] = [-2, 2]
    by_hand = 2 * np.log(norm.pdf(0) / 2) + np.log(norm.pdf([[-1.8], [2.1]], [-2, 2]).mean(1)).sum()
    assert fit.log_likelihood(X, y) == pytest.approx(by_hand) == pytest.approx(-6.4724, abs=5e-5)


@pytest.mark.parametrize("method", ["em", "map"])
def test_a_missing_value_is_integrated_out(method):
    fit = sp.fit(unit_gaussians, [[1.0], [np.nan], [3.0], [9.0]], [0, 0, 0, 1], method=method)
    # MAP follows the gradient, so it could not get here on one that is NaN.
    assert fit.converged and fit.params["mean"][0] == pytest.approx(4 / 2.01, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("model", [GAUSSIAN, sp.models.logistic()])
def test_thirty_rounds_compile_once_and_keep_nothing(model):
    X, y, truth = blobs(12)
    events, compiled, held = [], [], []

    def listen(event, duration, **_):
        events.append(event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        for round_ in range(30):
            events.clear()
            chosen = sp.select(sp.fit(model, X, y), X, y, 2).indices
            y[chosen] = truth[chosen]
            compiled.append(any(events))
            if round_ in (14, 29):
                gc.collect()
                held.append(sum(array.nbytes for array in jax.live_arrays()))
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert sum(compiled) <= 5  # the first round, and each time the labels outgrow a size bucket
    assert held[1] <= held[0] + X.nbytes


@pytest.mark.slow
def test_a_reordered_and_partly_filled_sheet(tmp_path):
    job = Job(tmp_path, labeled=40)
    job.advise(20)
    sheet = job.answered().sample(frac=1, random_state=0)
    sheet.iloc[:2, 1] = ""
    outcomes = []
    for _ in range(2):
        sheet.to_csv(job.sheet, index=False)
        assert job.advise(20)["labeled"] == len(job.labels()) == 58
        outcomes.append([(job.out / name).read_bytes() for name in ("labels.csv", "to_label.csv", "predictions.csv")])
    assert outcomes[0] == outcomes[1] and job.labels().items() <= job.truth.items()


@pytest.mark.slow
@pytest.mark.parametrize(("labeled", "apart", "recommendation"), [(200, 8.0, "stop"), (6, 1.5, "go on")])
def test_stop_or_go_on(tmp_path, labeled, apart, recommendation):
    job = Job(tmp_path, labeled, rows=1_000, apart=apart)
    assert job.advise(20, "--first-labels", "random")["recommendation"] == recommendation


@pytest.mark.slow
def test_ids_classes_and_formulas_survive(tmp_path):
    job = Job(tmp_path, classes=("NA", "EU"))
    job.table["remark"] = "=1+1"
    job.advise(108, "--ignore", "remark")
    sheet = job.answered()
    assert set(sheet["remark"]) == {"'=1+1"} and "00123" in set(sheet["tag"])
    job.answer()
    job.advise(0, "--ignore", "remark")
    predictions = read_csv(job.out / "predictions.csv")
    assert job.labels() == job.truth
    assert list(predictions["tag"]) == list(job.truth) and set(predictions["prediction"]) == {"NA", "EU"}


@pytest.mark.slow
def test_a_sloppy_answer_and_a_wrong_one(tmp_path):
    job = Job(tmp_path)
    first, second = job.advise(2)["batch"]["ids"]
    read_csv(job.sheet).assign(pet=["Cat ", "cta"]).to_csv(job.sheet, index=False)
    result = job.run()
    assert result.exit_code == 1 and "to_label.csv, row 3: 'cta'" in result.stderr
    assert job.labels()[first] == "cat" and second not in job.labels()
