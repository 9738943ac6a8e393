"""Input with two readings is refused, and the argument that the message names decides it."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from jax.scipy.special import ndtr
from scipy.optimize import minimize
from scipy.special import expit

import ssl_prob as sp
from ssl_prob.features.indexes import check_indexes
from ssl_prob.labels.reading import read_labels

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 2))
GRADE = np.digitize(X @ [2.5, 1.5] + RNG.logistic(size=200), [-1.0, 1.0])
ORDER = ["low", "medium", "high"]
NAMES = np.array(ORDER)[GRADE]
MODEL = sp.models.gaussian()


def weights(x):
    return numpyro.sample("w", dist.Normal(0.0, 10.0).expand([x.shape[1]]).to_event(1))


def ordered_logit(x, y=None, n_classes=3):
    w = weights(x)
    cuts = numpyro.param("cuts", jnp.arange(n_classes - 1.0), constraint=dist.constraints.ordered_vector)
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.OrderedLogistic(x @ w, cuts), obs=y)


def probit_by_hand(x, y=None):
    w = weights(x)
    cuts = jnp.cumsum(numpyro.sample("gaps", dist.LogNormal(0.0, 1.0).expand([2]).to_event(1))) - 2
    with numpyro.plate("rows", x.shape[0]):
        below = ndtr(cuts - (x @ w)[:, None])
        numpyro.sample("y", dist.Categorical(jnp.diff(below, prepend=0.0, append=1.0)), obs=y)


def mean_linear_in_y(x, y=None):
    w = weights(x)
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Categorical(jnp.ones(3) / 3), obs=y)
        numpyro.sample("x", dist.Normal((y[:, None] - 1) * w, 1.0).to_event(1), obs=x)


def unordered(x, y=None):
    w = numpyro.sample("w", dist.Normal(0.0, 10.0).expand([x.shape[1], 3]).to_event(2))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Categorical(logits=x @ w), obs=y)


def test_grades_get_their_order_from_the_user():
    def loss(v):
        below = np.c_[np.zeros(200), expit(v[2:] - (X @ v[:2])[:, None]), np.ones(200)]
        return -np.log(np.diff(below)[np.arange(200), GRADE]).sum() + v[:2] @ v[:2] / 200

    expected = minimize(loss, [2.0, 1.0, -1.0, 1.0], method="Nelder-Mead").x[:2]
    with pytest.raises(ValueError, match=r"grades.*'high', 'low', 'medium'.*classes="):
        sp.fit(ordered_logit, X, NAMES)
    for y, classes in [(NAMES, ORDER), (pd.Categorical(NAMES, ORDER, True), None), (GRADE.astype(str), None)]:
        np.testing.assert_allclose(sp.fit(ordered_logit, X, y, classes=classes).params["w"], expected, atol=0.01)


def test_numbers_as_text_are_refused_where_the_alphabet_misplaces_them():
    with pytest.raises(ValueError, match="'10', '11', '9'"):
        sp.fit(ordered_logit, X, (GRADE + 9).astype(str))


@pytest.mark.parametrize("program", [probit_by_hand, mean_linear_in_y])
def test_grades_are_found_however_they_are_written(program):
    with pytest.raises(ValueError, match="grades"):
        sp.fit(program, X, NAMES)


@pytest.mark.parametrize("unit", [1.0, 1000.0])
def test_unordered_classes_that_lie_on_a_line_need_no_order(unit):
    score = unit * X @ [[2.5], [1.5]]
    assert sp.fit(unordered, score, np.array(["a", "b", "c"])[GRADE]).classes.tolist() == ["a", "b", "c"]


def test_a_simulation_needs_the_order_too():
    options = {"sizes": [100], "runs": 1, "strategies": "random"}
    with pytest.raises(ValueError, match="grades"):
        sp.simulate(ordered_logit, X, NAMES, X, NAMES, **options)
    y = pd.Series(pd.Categorical(NAMES, ORDER, True))
    by_name, by_number = (sp.simulate(ordered_logit, X, each, X, each, **options).runs for each in (y, GRADE))
    pd.testing.assert_frame_equal(by_name, by_number)


def test_a_shuffled_frame_with_unshuffled_series():
    frame, y, ones = pd.DataFrame(X).sample(frac=1, random_state=0), pd.Series(GRADE), pd.Series(np.ones(200))
    aligned = y.loc[frame.index]
    fit = sp.fit(MODEL, frame, aligned)
    np.testing.assert_allclose(fit.predict_proba(X), sp.fit(MODEL, X, GRADE).predict_proba(X), atol=1e-8)
    crossed = {"a": frame[0], "b": ones}
    texts = {"a": frame[0].map("a note that says {} in words".format), "b": frame[0]}

    def lengths(items):
        return [[len(item)] for item in items]

    for name, call in [
        ("y", lambda: sp.fit(MODEL, frame, y)),
        ("y", lambda: sp.fit(MODEL, frame, y.to_frame())),
        ("y", lambda: sp.fit(MODEL, frame, pd.get_dummies(y))),
        ("y", lambda: sp.fit(MODEL, dict(frame), y)),
        ("y", lambda: sp.value(fit, frame, y)),
        ("y", lambda: sp.select(fit, frame, y, 1)),
        ("y", lambda: sp.Classifier(MODEL).fit(frame[0], y)),
        ("y", lambda: sp.Classifier(MODEL).fit(frame, aligned).score(frame, y)),
        ("y", lambda: sp.LabeledKFold().split(frame, y)),
        ("oracle", lambda: sp.simulate(MODEL, frame, y, X, GRADE, [20])),
        ("sample_weight", lambda: sp.fit(MODEL, frame, aligned, sample_weight=ones)),
        ("sample_weight", lambda: sp.fit(MODEL, frame.to_numpy(), aligned, sample_weight=ones)),
        ("sample_weight", lambda: sp.value(fit, frame, aligned, sample_weight=ones)),
        ("sample_weight", lambda: sp.pure(MODEL, frame, sample_weight=ones)),
        (r"X\['b'\]", lambda: sp.pure(MODEL, crossed)),
        (r"X\['b'\]", lambda: sp.fit(MODEL, {"a": frame[0], "b": frame[0]}, aligned).predict(crossed)),
        (r"X\['b'\]", lambda: sp.fit(MODEL, texts, aligned, encoder=lengths).predict(texts | {"b": ones})),
        ("cost", lambda: sp.select(fit, frame, aligned, 1, cost=ones)),
        ("candidates", lambda: sp.select(fit, frame, aligned, 1, candidates=ones > 0)),
    ]:
        with pytest.raises(ValueError, match=rf"different orders.*{name}\.loc"):
            call()


@pytest.mark.parametrize(
    ("rows", "labels", "refused"),
    [
        ([7, 3, 9], [0, 1, 2], False),  # a part of a frame, and labels that were made from a list
        ([0, 1, 0], [0, 1, 2], False),  # frames that were concatenated
        (["a", "b", "c"], [4, 5, 6], False),
        ([7, 3, 9], [7, 3, 8], False),
        ([7, 3, 9], [3, 7, 8], True),
        ([1, 2, 4], [1, 3, 2], True),
        ([("a", 1), ("a", 2)], [("a", 2), ("a", 1)], True),
    ],
)
def test_which_indexes_disagree(rows, labels, refused):
    one, other = pd.Series(0, pd.Index(rows)), pd.Series(0, pd.Index(labels))
    for first, second in [(one, other), (other, one)]:
        if refused:
            with pytest.raises(ValueError, match="different orders"):
                check_indexes(first, y=second)
        else:
            assert check_indexes(first, y=second) is None


@pytest.mark.parametrize(
    ("y", "mark"),
    [
        ([-1, 0, 1], -1),
        ([-1, 0], -1),
        (np.array([-1.0, 0.0, 1.0]), -1.0),
        (["spam", "?"], "?"),
        (["a", "b", "Unknown", None], "Unknown"),
        (np.array(["a", np.nan, "b"]), "nan"),
    ],
)
def test_a_placeholder_is_refused_until_an_argument_decides(y, mark):
    names = [label for label in y if label is not None]
    with pytest.raises(ValueError, match="missing_label=.*classes="):
        read_labels(y, len(y))
    assert mark not in read_labels(y, len(y), missing_label=mark).classes
    assert mark in read_labels(y, len(y), classes=names).classes


@pytest.mark.parametrize("y", [[-1, 1], [-2, -1, 0, 1], ["fraud", "none", None], [-1, 0, None]])
def test_labels_that_have_one_reading(y):
    assert read_labels(y, len(y)).classes.tolist() == [label for label in y if label is not None]


def test_a_scale_around_zero_beside_blanks():
    with pytest.warns(sp.FitWarning, match="-1 is read as a class"):
        assert read_labels([-1, 0, 1, None], 4).classes.tolist() == [-1, 0, 1]


def test_minus_one_in_scikit_learn():
    y = GRADE - 1
    binary = sp.Classifier(MODEL).fit(X, GRADE > 1)
    for call in (sp.Classifier(MODEL).fit, binary.score, lambda *data: list(sp.LabeledKFold().split(*data))):
        with pytest.raises(ValueError, match="missing_label=-1"):
            call(X, y)
    assert sp.Classifier(MODEL, missing_label=-1).fit(X, y).classes_.tolist() == [0, 1]
    assert sp.Classifier(MODEL, classes=[-1, 0, 1]).fit(X, y).score(X, y) > 0.6
    for folds, n_tested in [
        (sp.LabeledKFold(classes=[-1, 0, 1]), 200),
        (sp.LabeledKFold(missing_label=-1), sum(y >= 0)),
    ]:
        assert sum(len(test) for _, test in folds.split(X, y)) == n_tested


def test_a_placeholder_among_tags():
    y = [["?"] if row >= 100 else ["east"] * int(a > 0) + ["north"] * int(b > 0) for row, (a, b) in enumerate(X)]
    with pytest.raises(ValueError, match=r"the tag '\?'"):
        sp.fit(MODEL, X, y)
    assert len(sp.fit(MODEL, X, y, classes=["east", "north", "?"]).by_tag) == 3
