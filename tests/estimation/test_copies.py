"""Copies of a labeled row are held out together, and rows that are equal by chance are not."""

import dataclasses

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import coo_matrix, csr_array

import ssl_prob as sp
from ssl_prob.api.value import evidence
from ssl_prob.api.value_input import value_input
from ssl_prob.app.dataset.columns import on_hidden_copies
from ssl_prob.ensemble import search
from ssl_prob.estimation import refits
from ssl_prob.estimation.copies import find_copies
from ssl_prob.labels.evidence import Likelihoods
from tests.labeling import Job


def coin_flips(n_unlabeled=200, columns=30, seed=0):
    """40 rows, each labeled three times."""
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(40 + n_unlabeled, columns)), np.r_[rng.integers(2, size=40), np.full(n_unlabeled, np.nan)]
    rows = np.r_[np.tile(np.arange(40), 3), np.arange(40, len(x))]
    return x[rows], y[rows]


def n_cases(x, n_labeled):
    return len(set(find_copies(x, np.arange(x.shape[0]) < n_labeled).representative[:n_labeled]))


@pytest.mark.parametrize("kind", [np.asarray, csr_array])
@pytest.mark.parametrize("n_unlabeled", [0, 5, 200])
@pytest.mark.parametrize("columns", [2, 30])
def test_copies_are_found(kind, n_unlabeled, columns):
    assert n_cases(kind(coin_flips(n_unlabeled, columns)[0]), 120) == 40


def test_one_pair_with_gaps_is_found_in_a_pool_that_has_copies_of_its_own():
    x = np.random.default_rng(0).normal(size=(300, 3))
    x[:2], x[200:] = [[0.0, np.nan, 1], [-0.0, np.nan, 1]], x[100:200]
    assert n_cases(x, 100) == 99


@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize("n_unlabeled", [0, 100, 2000])
@pytest.mark.parametrize(("levels", "n_labeled"), [((2, 3), 40), ((3, 3, 3, 3), 200), ((300,), 1000)])
def test_rows_of_a_few_categories_are_separate_cases(levels, n_labeled, n_unlabeled, one_hot):
    codes = np.random.default_rng(0).integers(levels, size=(n_labeled + n_unlabeled, len(levels)))
    x = np.hstack([np.eye(k)[column] for k, column in zip(levels, codes.T, strict=True)]) if one_hot else 1.0 * codes
    assert n_cases(x, n_labeled) == n_labeled


def test_a_common_row_stays_apart_beside_copies():
    x = coin_flips(400)[0]
    x = np.r_[np.zeros((60, 30)), x, np.zeros((200, 30))]  # a third of the labels and of the pool
    assert n_cases(x, 180) == 60 + 40


def test_a_half_holds_all_the_copies_of_a_row_or_none():
    x, y = coin_flips()
    codes = np.nan_to_num(y, nan=-1).astype(int)
    for half in refits.halves(Likelihoods(codes), find_copies(x, codes >= 0), 1):
        assert sorted((half.codes[:120] >= 0).reshape(3, 40).sum(0)) == [0] * 20 + [3] * 20


@pytest.mark.slow
@pytest.mark.parametrize("model", ["auto", sp.models.gaussian("tied")])
def test_coin_flips_read_as_chance(model):
    estimates = []
    for seed in range(5):
        x, y = coin_flips(seed=seed)
        fit = sp.fit(model, x, y)
        value = evidence(fit, x, y, range(120))
        estimate, (low, high), n_rows = value.accuracy
        estimates.append(estimate)
        assert n_rows == 40 and high - low > 0.25 and value.stopping.recommendation == "go on"
    assert np.mean(estimates) == pytest.approx(0.5, abs=0.1)
    assert np.mean(fit.predict(x[:120]) == y[:120]) > 0.75  # it has learned them by heart
    assert "120 labels count as 40" in " ".join(value.notes) and "random draw" not in " ".join(value.notes)
    if model == "auto":
        assert fit._held_out.shape[1] == 40
        older = dataclasses.replace(fit, _held_out=np.tile(fit._held_out, (1, 3, 1)))
        assert value_input(older, x, y, None).comparison.held_out is None


@pytest.mark.slow
def test_the_weight_of_unlabeled_rows_is_chosen_without_a_rows_copies(monkeypatch):
    accuracies, choose = [], search.choose

    def watched(log_p, truth):
        accuracies.append(np.mean(log_p.argmax(2) == truth.codes))
        return choose(log_p, truth)

    monkeypatch.setattr(search, "choose", watched)
    for seed in range(4):
        sp.fit(sp.models.gaussian("tied"), *coin_flips(seed=seed), unlabeled_weight="auto")
    assert np.mean(accuracies) == pytest.approx(0.5, abs=0.1)


def test_a_row_is_random_if_one_of_its_copies_is():
    x, y = coin_flips()
    assert evidence(sp.fit(sp.models.gaussian("tied"), x, y), x, y, range(25)).accuracy.n_rows == 25


def test_a_table_of_few_distinct_rows_is_scored_on_every_label():
    """Each of six categories has its own class, which no other category gives away."""
    kind = np.random.default_rng(0).integers(6, size=300)
    X, y = pd.DataFrame({"kind": np.array(list("abcdef"))[kind]}), np.where(np.arange(300) < 60, kind % 2, np.nan)
    accuracy = evidence(sp.fit(sp.models.mixed(), X, y, unlabeled_weight=0), X, y).accuracy
    assert accuracy.n_rows == 60 and accuracy.estimate > 0.95


@pytest.mark.slow
def test_a_column_of_annotators_is_named(tmp_path):
    job = Job(tmp_path, labeled=40)
    copies = [job.table[:40].assign(by=name, tag=name + job.table["tag"][:40]) for name in ("Ann", "Bo", "Cy")]
    job.table = pd.concat([*copies, job.table[40:].assign(by="Ann")])
    assert "copies of 40, so the accuracy may read far too high" in " ".join(job.advise()["warnings"])
    advice = job.advise(4, "--ignore", "by")
    assert advice["accuracy"]["n_rows"] == 40 and "too high" not in " ".join(advice["warnings"])


@pytest.mark.parametrize("n_rows", [100, 1000])
def test_no_column_of_a_table_of_categories_is_taken_for_annotators(n_rows):
    X = pd.DataFrame(np.random.default_rng(0).integers((2, 3, 4, 5), size=(n_rows, 4))).add_prefix("x")
    assert not list(on_hidden_copies(X, np.arange(n_rows) < 100))


def documents(x):
    return [f"the first value is {row[0]}" for row in x]


@pytest.mark.parametrize("n_unlabeled", [0, 200])
@pytest.mark.parametrize(
    "kind",
    [
        np.asarray,
        np.ndarray.tolist,
        coo_matrix,
        documents,
        lambda x: pd.DataFrame({"text": documents(x)}),
        lambda x: pd.DataFrame(x).assign(sign=np.where(x[:, 0] > 0, "plus", None)),
        pl.DataFrame,
        lambda x: x.reshape(-1, 5, 6),
    ],
)
def test_the_splitter_keeps_copies_in_one_fold(kind, n_unlabeled):
    x, y = coin_flips(n_unlabeled)
    tests = [test for _, test in sp.LabeledKFold(5).split(kind(x), y)]
    assert sorted(np.concatenate(tests)) == list(range(120))
    assert [len(set(test % 40)) for test in tests] == [8] * 5


def test_the_splitter_needs_enough_distinct_rows():
    with pytest.raises(ValueError, match="the 40 labeled rows, not 50. Copies"):
        next(sp.LabeledKFold(50).split(*coin_flips()))
