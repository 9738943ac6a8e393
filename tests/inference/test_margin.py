import itertools

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.sparse import csr_array, csr_matrix, random_array
from sklearn.datasets import load_breast_cancer
from sklearn.svm import LinearSVC

import ssl_prob as sp
from ssl_prob.inference.margin import Hyperplane, check_margin, svm, transductive_svm


def loss(plane, x, sign, cost):
    return 0.5 * plane.w @ plane.w + np.sum(cost * np.maximum(1 - sign * (x @ plane.w + plane.intercept), 0) ** 2)


def by_scipy(x, sign, cost):
    found = minimize(lambda v: loss(Hyperplane(v[1:], v[0]), x, sign, cost), np.zeros(x.shape[1] + 1), tol=1e-10)
    return Hyperplane(found.x[1:], found.x[0])


def test_two_points_have_the_closed_form():
    # By symmetry the boundary is at 1, and w minimises w²/2 + 2C(1 - w)².
    plane = sp.margin.svm([[0.0], [2.0], [50.0]], [-1, 1, None], C=2)
    assert (plane.w[0], plane.intercept) == pytest.approx((8 / 9, -8 / 9))


@pytest.mark.parametrize("seed", range(5))
def test_svm_matches_liblinear_on_dense_and_sparse_rows(seed):
    rng = np.random.default_rng(seed)
    x = random_array((80, 30), density=0.2, rng=rng).toarray()
    sign = np.sign(x @ rng.normal(size=30) + rng.normal(size=80) / 2)
    peer = LinearSVC(C=3, intercept_scaling=1e3, dual=False, tol=1e-12).fit(x, sign)
    for rows in (x, csr_matrix(x)):
        assert svm(rows, sign, C=3).decision_function(rows) == pytest.approx(peer.decision_function(x), abs=1e-3)


def test_an_offset_only_moves_the_intercept():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 3)) * [1, 100, 0.01]
    sign = np.sign(x[:, 0] + rng.normal(size=40))
    assert svm(x + 1e4, sign).decision_function(x + 1e4) == pytest.approx(svm(x, sign).decision_function(x), abs=1e-4)


def test_switching_repairs_the_svms_guess_and_reaches_the_best_labeling():
    x = np.array([[-1, 1], [1, -1], [-1, -1.1], [-1.3, -0.8], [-1.5, -1.2], [1, 1.1], [1.3, 0.8], [1.5, 1.2]])
    y, cost = np.array([-1, 1, 0, 0, 0, 0, 0, 0]), np.array([1, 1, *[0.5] * 6])
    labelings = [np.array([-1, 1, *s]) for s in itertools.product((-1, 1), repeat=6) if sum(s) == 0]
    best = min(labelings, key=lambda sign: loss(by_scipy(x, sign, cost), x, sign, cost))
    plane = transductive_svm(x, y, unlabeled_weight=0.5, C=1)
    assert (svm(x, y).predict(x) != best).sum() == 2
    assert plane.w == pytest.approx(by_scipy(x, best, cost).w, abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_no_switch_improves_the_transductive_solution(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(64, 3)), np.r_[1, -1, -1, -1, np.zeros(60)]
    plane = transductive_svm(csr_matrix(x), y)
    score = plane.decision_function(x)[4:]
    sign = np.r_[y[:4], np.where(score >= np.sort(score)[-15], 1, -1)]
    assert plane.w == pytest.approx(by_scipy(x, sign, 1.0).w, abs=1e-3)
    assert not y[4:].any()


def test_without_unlabeled_weight_it_is_the_svm():
    x, y = np.array([[0.0], [2.0], [0.9], [0.9]]), [-1, 1, 0, 0]
    assert transductive_svm(x, y, unlabeled_weight=0).w == pytest.approx(svm(x, y).w)


@pytest.mark.parametrize(("class_axis", "wrong"), [(0, False), (1, True)])
def test_the_check_tells_the_right_gap_from_the_wrong_one(class_axis, wrong):
    rng = np.random.default_rng(0)
    x = np.c_[rng.choice([-2.0, 2.0], 400) + rng.normal(size=400) / 5, rng.normal(size=400) * 2]  # a gap along axis 0
    truth = np.sign(x[:, class_axis])
    x[:2], truth[:2] = [[-2, -2], [2, 2]], [-1, 1]
    y = np.r_[truth[:2], np.zeros(398)]
    check = check_margin(svm(x, y), transductive_svm(x, y), x[2:], truth[2:])
    assert check.wrong_margin == wrong
    assert check.accuracy[1] - check.accuracy[0] == pytest.approx((check.pushed_right - check.pushed_wrong) / 398)


def test_the_check_counts_only_labeled_rows():
    x = np.array([[0.5], [0.6], [0.7], [3.0]])
    check = check_margin(Hyperplane(np.ones(1), 0.0), Hyperplane(-5 * np.ones(1), 0.0), x, [1, 1, 1, 0])
    assert check == ((0.75, 0.0), (1.0, 0.0), 3, 0, 0.125)
    assert not check.wrong_margin
    assert repr(check).startswith("No sign") and "3 rows wrong, 0 right" in repr(check)


@pytest.mark.parametrize(
    ("x", "y", "settings", "message"),
    [
        ([[0], [1]], [0, 1], {}, "0 means unlabeled"),
        ([[0], [1]], ["a", "b"], {}, r"Code y as \+1"),
        ([[0], [1]], [1, 2], {}, "y holds 2"),
        ([[0], [1]], [1], {}, "one entry a row"),
        ([[0], [np.nan]], [-1, 1], {}, "missing or infinite"),
        ([0, 1], [-1, 1], {}, "rows by columns"),
        ([[0], [1]], [-1, 1], {"C": 0}, "C must"),
        ([[0], [1]], [-1, 1], {"positive_share": 30}, "positive_share"),
        ([[0], [1]], [-1, 1], {"unlabeled_weight": -1}, "unlabeled_weight"),
    ],
)
def test_bad_input_names_its_cause(x, y, settings, message):
    with pytest.raises(ValueError, match=message):
        transductive_svm(x, y, **settings)


def test_sparse_columns_in_very_different_units_reach_the_dense_minimum():
    x, y = load_breast_cancer(return_X_y=True)
    x, sign = x * np.where(np.arange(30) % 2, 1e6, 1), 2 * y - 1
    plane = sp.margin.svm(csr_array(x), sign, C=100)
    loss = plane.w @ plane.w / 2 + 100 * np.sum(np.maximum(1 - sign * plane.decision_function(x), 0) ** 2)
    rows = np.c_[x, np.ones(len(x))][sign * plane.decision_function(x) < 1]
    system, unit = np.r_[rows * 200**0.5, np.eye(31)[:30]], np.abs(rows).max(0)
    wanted = np.r_[sign[sign * plane.decision_function(x) < 1] * 200**0.5, np.zeros(30)]
    assert loss == pytest.approx(np.linalg.lstsq(system / unit, wanted)[1][0] / 2, rel=1e-6)


def test_an_svm_that_has_not_converged_is_refused(monkeypatch):
    monkeypatch.setattr("ssl_prob.inference.margin.MAX_NEWTON_STEPS", 1)
    x, y = load_breast_cancer(return_X_y=True)
    with pytest.raises(ValueError, match="did not converge.*lower C"):
        sp.margin.svm(x, 2 * y - 1)
