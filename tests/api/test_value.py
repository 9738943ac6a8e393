"""`sp.value` and `unlabeled_weight="auto"`, on one shape of data so that each program compiles once."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy.stats import norm

import ssl_prob as sp
from ssl_prob.api.value import evidence
from ssl_prob.api.value_input import value_input
from ssl_prob.estimation import refits
from tests import programs

N, D = 1000, 6
MODEL = sp.models.gaussian("diag")


def classes_apart(distance, n_labeled, seed=0):
    truth = np.arange(N) % 2
    x = np.random.default_rng(seed).normal(size=(N, D)) + distance / np.sqrt(D) * truth[:, None]
    return x, np.where(np.arange(N) < n_labeled, truth, np.nan), truth


def clusters_across_classes(n_labeled=40):
    """Two clear clusters, each of which holds both classes."""
    x, y, truth = classes_apart(0, n_labeled)
    x[:, 0] += 3 * truth
    x[:, 1:] += 6 * np.random.default_rng(1).integers(2, size=(N, 1))
    return x, y, truth


def valued(x, y, model=MODEL, random_rows=None, **options):
    return evidence(sp.fit(model, x, y, **options), x, y, random_rows)


def says(value, words):
    return any(words in note for note in value.notes)


@pytest.mark.slow
def test_a_right_model_is_helped_and_seldom_flagged():
    found, effects = [], []
    for seed in range(6):
        x, y, truth = classes_apart(3, 10, seed)
        both, alone = (sp.fit(MODEL, x, y, unlabeled_weight=w).predict(x) == truth for w in (1, 0))
        found.append(valued(x, y))
        effects.append(both.mean() - alone.mean())
    assert "hurts" not in [v.verdict for v in found] and "helps" in [v.verdict for v in found]
    assert sum(v.interval[0] <= effect <= v.interval[1] for v, effect in zip(found, effects, strict=True)) >= 5
    assert all((v.supported_labels > 10) == (v.verdict == "helps") for v in found)
    assert not any(says(v, "probably wrong") or says(v, "cluster") or says(v, "random draw") for v in found)


def test_a_wrong_model_promises_much_and_hurts():
    x, y, _ = clusters_across_classes()
    value = sp.value(sp.fit(MODEL, x, y), x, y)
    assert value.equivalent_labels > 100 and value.supported_labels < 40
    assert value.verdict == "hurts" and value.interval[1] < -0.1
    assert says(value, "probably wrong") and value.stopping.recommendation == "go on"
    assert all(word in repr(value) for word in ("hurts", "promise", "evidence", "accuracy", "go on"))


def test_the_promise_is_the_fisher_figure():
    x, y, _ = classes_apart(3, 10)
    fit = sp.fit(MODEL, x, y, unlabeled_weight=0.3)
    value, info = sp.value(fit, x, y), sp.fisher(MODEL, fit.params, x)
    expected = info.equivalent_labels(10, N - 10, unlabeled_weight=0.3, prior=True)
    assert value.equivalent_labels == pytest.approx(expected, rel=0.05) and says(value, "large-sample")


@pytest.mark.slow
def test_the_weight_is_chosen_on_held_out_labels():
    x, y, truth = clusters_across_classes()
    fit = sp.fit(MODEL, x, y, unlabeled_weight="auto")
    assert fit.unlabeled_weight <= 0.03 and np.mean(fit.predict(x) == truth) > 0.85
    assert "chosen on held-out labels" in repr(fit) and evidence(fit, x, y).verdict != "hurts"
    fit = sp.fit(MODEL, *(data := classes_apart(3, 24)[:2]), unlabeled_weight="auto")
    assert fit.unlabeled_weight > 0 and len(value_input(fit, *data, None).comparison.learners) == 7


@pytest.mark.parametrize(("distance", "n_labeled", "recommendation"), [(8, 200, "stop"), (1.5, 6, "go on")])
def test_stop_or_go_on(distance, n_labeled, recommendation):
    assert valued(*classes_apart(distance, n_labeled)[:2]).stopping.recommendation == recommendation


def test_chosen_labels_are_fitted_but_not_scored():
    x, y, truth = classes_apart(3, 60)
    hardest = 60 + np.argsort(np.abs(x[60:].sum(1) / np.sqrt(D) - 1.5))[:100]
    y[hardest] = truth[hardest]
    told, untold = valued(x, y, random_rows=range(60)), valued(x, y)
    assert told.accuracy.n_rows == 60 and told.accuracy.interval[0] < norm.cdf(1.5) < told.accuracy.interval[1]
    assert (untold.accuracy, untold.verdict, untold.stopping.recommendation) == (None, "unclear", "go on")
    assert says(untold, "random_rows") and valued(*classes_apart(3, 60)[:2]).assumes_random
    assert told == valued(x, y, random_rows=np.arange(N) < 60) and not says(told, "random_rows")


def test_labels_of_one_domain_give_no_verdict_on_both():
    def by_domain(x, domain, y=None):
        share = numpyro.sample("share", dist.Beta(2.0, 2.0).expand([2]).to_event(1))
        mean = numpyro.sample("mean", dist.Normal(0.0, 5.0).expand([2]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Bernoulli(share[domain]), obs=y)
            numpyro.sample("x", dist.Normal(mean[y], 1.0), obs=x)

    rng, domain = np.random.default_rng(0), np.arange(N) // (N // 2)
    truth = 1 * (rng.random(N) < np.where(domain, 0.9, 0.5))
    X, y = {"x": rng.normal(size=N) + truth, "domain": domain}, np.where(np.arange(N) < 60, truth, np.nan)
    value = valued(X, y, by_domain)
    assert (value.accuracy, value.verdict, value.stopping.recommendation) == (None, "unclear", "go on")


def test_a_cluster_without_labels_is_named():
    x, y, _ = classes_apart(3, 30)
    x[900:, :3] += [25, -25, 25]
    [note] = [note for note in valued(x, y).notes if "cluster of rows" in note]
    assert int(note.split("position ")[1].split()[0]) >= 900


def test_a_sample_stands_for_a_large_pool(monkeypatch):
    x, y, _ = clusters_across_classes()
    fit = sp.fit(MODEL, x, y, unlabeled_weight=0.5)
    monkeypatch.setattr(refits, "MOST_ROWS", 520)
    value, comparison = evidence(fit, x, y), value_input(fit, x, y, None).comparison
    assert value.n_unlabeled == 960 and value.verdict == "hurts"
    assert len(comparison.learners[1].pool) == 520 and comparison.learners[1].settings.unlabeled_weight == 1


@pytest.mark.parametrize("n_labeled", [1, 2, 3, N])
def test_extreme_counts_give_finite_answers(n_labeled):
    x, y, _ = classes_apart(3, 10)
    value = evidence(sp.fit(MODEL, x, y), x, classes_apart(3, n_labeled)[1])
    assert np.isfinite([value.gain, *value.interval, value.supported_labels]).all()
    assert value.stopping.recommendation == ("stop" if n_labeled == N else "go on")
    assert (value.accuracy is None) == (n_labeled == 1) and "nan" not in repr(value).split()


def test_without_random_labels_nothing_is_claimed():
    value = valued(*classes_apart(3, 10)[:2], random_rows=[])
    assert (value.verdict, value.interval, value.accuracy) == ("unclear", (-1, 1), None) and says(value, "at random")


@pytest.mark.slow
def test_unlabeled_rows_are_worth_nothing_to_type_2():
    x, y, truth = classes_apart(3, 30)
    value = sp.value(sp.fit(programs.logistic, x - x.mean(0), y), x - x.mean(0), y)
    assert (value.equivalent_labels, value.verdict, value.gain, value.interval) == (30, "unclear", 0, (0, 0))
    assert value.accuracy.estimate > 0.75 and says(value, "discriminative")
    value = sp.value(sp.fit(programs.linear_regression, x, y + x[:, 0]), x, y + x[:, 0])
    assert (value.equivalent_labels, value.gain, value.accuracy) == (30, 0, None) and says(value, "regression")


def test_bad_arguments_are_named():
    x, y, _ = classes_apart(3, 10)
    fit = sp.fit(MODEL, x, y)
    for rows in ([N], [-1], [0.5], [True, False], 3):
        with pytest.raises(ValueError, match="random_rows must be positions"):
            sp.value(fit, x, y, random_rows=rows)
    with pytest.raises(TypeError, match="what sp.fit returned"):
        sp.value(MODEL, x, y)
    with pytest.raises(ValueError, match="unlabeled_weight must be"):
        sp.fit(MODEL, x, y, unlabeled_weight="best")
