"""Named arguments and rows with several axes give what the same program gives on one matrix."""

import pickle

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array
from scipy.special import expit

import ssl_prob as sp
from ssl_prob.api.fit_program import features_for
from ssl_prob.features.matrix import take_rows
from ssl_prob.features.named import with_new_categories
from tests import programs
from tests.labeling import Job, run

rng = np.random.default_rng(0)
N = 60
M, CODES, OFFSET = rng.normal(size=(N, 2)), np.arange(N) % 3, rng.normal(size=N)
TRUTH = rng.binomial(1, expit(M @ [2.0, -1.0] + CODES - 1 + OFFSET))
Y = np.where(np.arange(N) < 40, TRUTH, np.nan)
NAMES = np.array(["east", "north", "west"])[CODES]
FRAME = pd.DataFrame({"a": M[:, 0], "group": NAMES, "offset": OFFSET, "b": M[:, 1]})
DICT = {"group": CODES, "x": M, "offset": OFFSET}


def grouped(x, group, y=None, *, offset):
    w = numpyro.sample("w", dist.Normal(0.0, 1.0).expand([x.shape[1]]).to_event(1))
    effect = numpyro.sample("effect", dist.Normal(0.0, 1.0).expand([3]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=x @ w + effect[group] + offset), obs=y)


def flat(x, y=None):
    grouped(x[:, :2], x[:, 2].astype(int), y, offset=x[:, 3])


@pytest.fixture(scope="module")
def fit():
    return sp.fit(grouped, FRAME, Y)


def test_the_fit_is_the_mode_written_out_by_hand(fit):
    design = np.c_[M, np.eye(3)[CODES]]
    estimate = np.r_[fit.params["w"], fit.params["effect"]]
    p = expit(design @ estimate + OFFSET)
    np.testing.assert_allclose(design[:40].T @ (TRUTH - p)[:40], estimate, atol=1e-3)
    np.testing.assert_allclose(fit.predict_proba(FRAME)[:, 1], p)


@pytest.mark.parametrize(
    ("model", "X"),
    [
        (grouped, pl.DataFrame(FRAME.to_dict("list"))),
        (grouped, DICT),
        (grouped, FRAME.to_dict("list")),
        (grouped, FRAME.assign(group=CODES.astype(float))),
        (grouped, {"x": FRAME[["a", "b"]], "group": pl.Series(NAMES), "offset": FRAME["offset"].set_axis(-OFFSET)}),
        (lambda x, y, offset, group: grouped(x, group, y, offset=offset), FRAME),
        (lambda group, x, /, y, offset: grouped(x, group, y, offset=offset), FRAME),
        (lambda data, group, offset, labels: grouped(data, group, labels, offset=offset), FRAME),
        (lambda v, group, offset, y=None: grouped(v, group, y, offset=offset), FRAME.assign(v=list(M))),
        (numpyro.handlers.scale(grouped, 1.0), DICT),
    ],
)
def test_any_container_and_any_order_of_arguments(fit, model, X):
    other = sp.fit(model, X, Y)
    np.testing.assert_allclose(other.predict_proba(take_rows(X, [5, 3])), fit.predict_proba(FRAME)[[5, 3]], atol=1e-9)


@pytest.mark.slow
def test_a_sparse_entry(fit):
    X = DICT | {"x": csr_array(M)}
    np.testing.assert_allclose(sp.fit(grouped, X, Y).predict_proba(X), fit.predict_proba(FRAME), atol=1e-5)


def test_other_names_for_the_rows_and_the_labels_stay_so():
    frame = pd.DataFrame({"a": M[:, 0], "labels": M[:, 1]})
    assert sp.fit(lambda data, labels: programs.logistic(data, labels), frame, Y).params["w"].shape == (2,)


def test_what_each_argument_gets():
    X = {
        "count": [1, 2, 3],
        "flag": [True, False, True],
        "real": [1.0, 2.0, 3.0],
        "kind": pd.Categorical(["b", "c", "b"], ["c", "b", "a"]),
        "votes": [["no", "yes"], ["yes", "yes"], ["no", "yes"]],
        "image": np.arange(12, dtype=np.uint8).reshape(3, 2, 2),
    }
    features = features_for(lambda x, count, flag, real, kind, votes, image, y: None, X)
    given = {argument.name: argument.taken_from(features(X)) for argument in features.layout}
    expected = X | {"x": np.zeros((3, 0)), "kind": [1, 0, 1], "votes": [[0, 1], [1, 1], [0, 1]]}
    for name, value in (expected | {"image": X["image"].astype(int)}).items():
        np.testing.assert_array_equal(given[name], np.asarray(value), strict=True)


def test_codes_are_stable_through_saving(fit, tmp_path):
    fit.save(tmp_path / "fit")
    west = FRAME[FRAME["group"] == "west"]
    for again in (fit, sp.load(tmp_path / "fit", model=grouped), pickle.loads(pickle.dumps(fit))):
        for rows in (west[west.columns[::-1]], west.to_dict("list")):
            np.testing.assert_allclose(again.predict_proba(rows), fit.predict_proba(FRAME)[CODES == 2])


def test_gaps_and_indices_are_named(fit):
    with pytest.raises(ValueError, match="row 1 of X, column 'group' has a gap, or a category that was not seen"):
        fit.predict(FRAME[:2].assign(group=["east", "south"]))
    with pytest.raises(ValueError, match="gaps, first in column 'offset'"):
        fit.predict(FRAME.assign(offset=np.nan))
    for value, cause in [(3, "holds 3, with which"), (-1, "holds -1, with which"), (np.nan, "has a gap")]:
        with pytest.raises(ValueError, match=f"row 41 of X, column 'group' {cause}"):
            sp.fit(grouped, DICT | {"group": np.where(np.arange(N) == 41, value, CODES)}, Y)
    with pytest.raises(ValueError, match="column 'group' holds 0.5.*whole"):
        sp.fit(grouped, DICT, Y).predict(DICT | {"group": np.full(N, 0.5)})


def test_new_categories_can_be_told_apart(fit):
    rows = FRAME[:5].assign(group=["up", "west", None, "down", "up"])
    np.testing.assert_array_equal(with_new_categories(fit.features, rows, [2])[:, 2], [3, 2, np.nan, 4, 3])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (M, "needs the argument 'group', but X has no column"),
        (FRAME.drop(columns="offset"), "needs the argument 'offset'"),
        (DICT | {"offset": OFFSET[1:]}, "same number of rows.*'offset': 59"),
        (DICT | {"offset": 1.0}, r"X\['offset'\] must hold one value for each row"),
        (DICT | {"offset": M}, r"offset of shape \(n_rows, 2\)"),
    ],
)
def test_what_cannot_be_handed_over_is_refused(X, message):
    with pytest.raises(ValueError, match=message):
        sp.fit(grouped, X, Y)


def test_data_that_the_program_does_not_get_is_named(fit):
    with pytest.raises(ValueError, match="a frame or a dict with 'group'"):
        fit.predict(M)
    for X in (FRAME, DICT):
        with pytest.raises(sp.ProgramError, match="'offset' has a default"):
            features_for(lambda x, group, y=None, offset=None: None, X)
    with pytest.warns(sp.FitWarning, match="not used: 'offset'"):
        features_for(lambda x, group, y=None: None, DICT)


def sequences(x, y=None):
    mean = numpyro.sample("mean", dist.Normal(0.0, 5.0).expand([2, *x.shape[1:]]).to_event(x.ndim))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
        numpyro.sample("x", dist.Normal(mean[y], 1.0).to_event(x.ndim - 1), obs=x)


CUBE = rng.normal(size=(N, 3, 2)) + TRUTH[:, None, None] * np.arange(6).reshape(3, 2) / 4


def test_rows_keep_their_axes(tmp_path):
    sp.fit(sequences, CUBE, TRUTH).save(tmp_path / "fit")
    fit = sp.load(tmp_path / "fit", model=sequences)
    expected = [CUBE[k == TRUTH].sum(0) / (np.sum(k == TRUTH) + 1 / 25) for k in (0, 1)]
    np.testing.assert_allclose(fit.params["mean"], expected, atol=1e-5)
    np.testing.assert_array_equal(fit.predict(CUBE.tolist()), fit.predict(CUBE))
    for wrong in (CUBE[0], CUBE.reshape(N, 2, 3), CUBE.reshape(N, 6)):
        with pytest.raises(ValueError, match=r"fitted on rows of shape \(3, 2\)"):
            fit.predict(wrong)


@pytest.mark.slow
def test_integer_rows_stay_integers():
    def tokens(x, y=None):
        table = numpyro.sample("table", dist.Normal(0.0, 1.0).expand([4]).to_event(1))
        kinds.add((x.dtype.kind, x.shape[1:]))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=table[x].sum((1, 2))), obs=y)

    kinds, codes = set(), np.arange(N * 6).reshape(N, 3, 2) % 4
    fit = sp.fit(tokens, codes.astype(np.uint8), Y)
    assert kinds == {("i", (3, 2))}
    codes[7, 2, 1] = 4
    with pytest.raises(ValueError, match=r"row 7 of X, column 'x\[2, 1\]' holds 4"):
        fit.predict(codes)


@pytest.mark.slow
@pytest.mark.parametrize("model", [sp.models.gaussian(), "auto"])
def test_built_in_models_take_everything_flat(model, tmp_path):
    X, columns = {"offset": OFFSET, "x": CUBE}, np.c_[CUBE.reshape(N, 6), OFFSET]
    sp.fit(model, X, Y).save(tmp_path / "fit")
    expected = sp.fit(model, columns, Y).predict_proba(columns)
    np.testing.assert_allclose(sp.load(tmp_path / "fit").predict_proba(X), expected, atol=1e-9)


def measured(height, count, y=None):
    mean = numpyro.sample("mean", dist.Normal(0.0, 10.0).expand([2]).to_event(1))
    rate = numpyro.sample("rate", dist.Gamma(2.0, 1.0).expand([2]).to_event(1))
    with numpyro.plate("rows", len(height)):
        y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
        numpyro.sample("height", dist.Normal(mean[y], 1.0), obs=height)
        numpyro.sample("count", dist.Poisson(rate[y]), obs=count)


MEASURED = pd.DataFrame({"count": rng.poisson(1 + 3 * TRUTH), "height": rng.integers(3, size=N) + TRUTH})


def test_a_site_may_observe_an_argument_and_its_gaps_are_integrated_out():
    fit = sp.fit(measured, MEASURED, TRUTH)
    rate = (MEASURED["count"].groupby(TRUTH).sum() + 1) / (np.bincount(TRUTH) + 1)
    np.testing.assert_allclose(fit.params["rate"], rate, rtol=1e-5)
    odds = np.diff(-0.5 * (1.5 - fit.params["mean"]) ** 2)
    np.testing.assert_allclose(fit.predict_proba({"height": [1.5], "count": [np.nan]})[:, 1], expit(odds))
    assert fit.path == "exponential"


@pytest.mark.slow
def test_booleans_stay_booleans_and_may_be_observed():
    def flags(x, wet, y=None):
        p = numpyro.sample("p", dist.Beta(2.0, 2.0).expand([2, 2]).to_event(2))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
            numpyro.sample("first", dist.Bernoulli(p[y, 0]), obs=wet[:, 0])
            numpyro.sample("not_second", dist.Bernoulli(p[y, 1]), obs=~wet[:, 1])

    fit = sp.fit(flags, {"x": M, "wet": (wet := M > 0.5)}, TRUTH)
    expected = [((wet ^ [False, True])[k == TRUTH].sum(0) + 1) / (np.sum(k == TRUTH) + 2) for k in (0, 1)]
    np.testing.assert_allclose(p := fit.params["p"], expected, rtol=1e-5)
    np.testing.assert_allclose(fit.predict_proba({"x": M[:1], "wet": [[None, False]]})[0], p[:, 1] / p[:, 1].sum())
    with pytest.raises(ValueError, match=r"'wet\[0\]' holds 2, but it held booleans"):
        fit.predict({"x": M[:1], "wet": [[2, 0]]})


@pytest.mark.slow
def test_the_information_is_that_of_the_same_program_on_a_matrix():
    params = {"mean": np.array([0.0, 1.0]), "rate": np.array([1.0, 4.0])}
    ours = sp.fisher(measured, params, MEASURED, draws=2000)
    plain = sp.fisher(lambda x, y=None: measured(x[:, 0], x[:, 1], y), params, M**2, draws=2000)
    np.testing.assert_allclose(ours.marginal, plain.marginal)


@pytest.mark.slow
def test_a_dict_goes_through_every_verb():
    columns = np.c_[M, CODES, OFFSET]

    def results(model, X):
        fit, test = sp.Classifier(model).fit(X, Y).fit_, take_rows(X, np.arange(20))
        return [
            sp.fisher(model, fit.params, X).joint,
            sp.value(fit, X, Y).accuracy.estimate,
            sp.select(fit, X, Y, 3, target=test).indices,
            sp.select(None, X, Y, 3).indices,
            sp.resampling(fit, X, Y, 3).weights,
            fit.to_arviz(X, Y, draws=10).posterior["effect"].values,
            [rows for _, rows in sp.LabeledKFold(2).split(X, Y)][0],
            sp.simulate(model, X, TRUTH, test, TRUTH[:20], [10, 14], runs=1).runs["accuracy"],
        ]

    for ours, expected in zip(results(grouped, DICT), results(flat, columns), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-6)


@pytest.mark.slow
def test_a_member_of_auto_gets_its_named_data(fit):
    blend = sp.fit("auto", FRAME, Y, members=[grouped])
    np.testing.assert_allclose(blend.members[-1].predict_proba(FRAME), fit.predict_proba(FRAME))
    assert np.mean(blend.predict(FRAME) == TRUTH) > 0.7


def test_documents_beside_a_named_column():
    frame = pd.DataFrame({"group": NAMES, "text": [f"a note on case {i} of kind {k}{k}" for i, k in enumerate(TRUTH)]})
    features = features_for(lambda x, group, y=None: None, frame)
    x = features(frame).toarray()
    np.testing.assert_array_equal(x[:, features.names.index("kind")], 1)
    np.testing.assert_array_equal(features.layout[1].taken_from(x), CODES)
    assert features_for(lambda x, group, y=None: None, {"x": ["a cat", "dogs"], "group": [0, 1]}).kind == "text"


@pytest.mark.parametrize("library", [pd, pl])
def test_a_column_may_hold_arrays(library):
    frame = library.DataFrame({"image": CUBE.tolist(), "offset": OFFSET})
    features = features_for(lambda x, image, y=None: None, frame)
    np.testing.assert_array_equal(features.layout[1].taken_from(features(frame)), CUBE)


PROGRAM = """
import numpyro
import numpyro.distributions as dist

def model(x, shop, visit_no, y=None):
    w = numpyro.sample("w", dist.Normal(0.0, 3.0).expand([x.shape[1]]).to_event(1))
    effect = numpyro.sample("effect", dist.Normal(0.0, 3.0).expand([3]).to_event(1))
    drift = numpyro.sample("drift", dist.Normal(0.0, 0.01).expand([60]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=x @ w + effect[shop] + drift[visit_no]), obs=y)
"""


@pytest.mark.slow
def test_the_command_line_hands_over_named_columns(tmp_path):
    (tmp_path / "mine.py").write_text(PROGRAM)
    job = Job(tmp_path, labeled=24, rows=N, apart=5.0, model=(named := f"{tmp_path / 'mine.py'}:model"))
    job.table = job.table.assign(shop=NAMES, visit_no=np.arange(N))  # the second looks like an id
    assert job.advise(4, "--first-labels", "random")["accuracy"]["estimate"] > 0.8
    assert job.predicts_as_stored("--model", named)
    job.table.assign(shop="south").to_csv(job.path, index=False)
    assert "'shop' has a gap, or a category" in " ".join(
        run("predict", job.out, job.path, "--model", named).output.split()
    )
