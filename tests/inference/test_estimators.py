"""Each option of EM against naive Bayes written out in NumPy, and minibatch MAP against the full batch."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from scipy.special import softmax

import ssl_prob as sp
from tests import programs

BAYES = sp.models.multinomial()
X, TRUTH, _ = programs.counts(length=4)  # short documents, so that the classes overlap
LABELED = np.isin(np.arange(len(X)), [0, 3, 6, 9, 1, 4, 2, 5])  # 4, 2 and 2 of the classes
Y = np.where(LABELED, TRUTH, np.nan)


def retrained(guess, weight=1.0):
    """Add-one estimates from the labels, and from `guess` for the other rows."""
    member = np.where(LABELED[:, None], np.eye(3)[TRUTH], weight * guess)
    share, probs = 1 + member.sum(0), 1 + member.T @ X
    return {"share": share / share.sum(), "probs": probs / probs.sum(1, keepdims=True)}


def logits(params):
    return np.log(params["share"]) + X @ np.log(params["probs"]).T


def plain_em(e_step, steps, weight=1.0, params=None):
    params = params or retrained(0.0)
    for _ in range(steps):
        params = retrained(e_step(logits(params)), weight)
    return params


def soft(logits):
    return softmax(logits, axis=1)


def sinkhorn(shares):
    def e_step(logits):
        p = soft(logits)
        for _ in range(300):
            p *= shares / p[~LABELED].mean(0)
            p /= p.sum(1, keepdims=True)
        return p

    return e_step


def assert_same(fit, params, tolerance=1e-8):
    for name, value in params.items():
        assert fit.params[name] == pytest.approx(value, abs=tolerance), name


@pytest.mark.parametrize("weight", [0.0, 0.1, 1.0, 3.0])
def test_em_takes_the_papers_steps_at_any_weight(weight):
    fit = sp.fit(BAYES, X, Y, unlabeled_weight=weight, max_steps=4, tol=0, start=retrained(0.0))
    assert len(fit.history) == 4
    assert_same(fit, plain_em(soft, 4, weight))


@pytest.mark.parametrize("method", ["em", "map"])
def test_both_methods_reach_the_weighted_objectives_maximum(method):
    fit = sp.fit(BAYES, X, Y, method=method, unlabeled_weight=0.2, tol=1e-13)
    assert_same(fit, plain_em(soft, 500, 0.2), 1e-4)
    prior = dist.Dirichlet(np.full(3, 2.0)).log_prob(fit.params["share"])
    prior += dist.Dirichlet(np.full(6, 2.0)).log_prob(fit.params["probs"]).sum()
    likelihood = 0.8 * fit.log_likelihood(X[LABELED], Y[LABELED]) + 0.2 * fit.log_likelihood(X, Y)
    assert fit.history[-1] == pytest.approx(float(prior) + likelihood)


def test_hard_assignments_are_label_and_retrain():
    start = plain_em(soft, 1)  # the labeled rows alone leave ties between classes
    fit = sp.fit(BAYES, X, Y, hard=True, start=start)
    assert_same(fit, plain_em(lambda logits: np.eye(3)[logits.argmax(1)], 50, params=start))
    assert fit.converged and np.abs(fit.params["probs"] - plain_em(soft, 500)["probs"]).max() > 0.01


@pytest.mark.parametrize(
    ("given", "shares"),
    [([1, 2, 7], [0.1, 0.2, 0.7]), ({2: 0.7, 0: 0.1, 1: 0.2}, [0.1, 0.2, 0.7]), ("labeled", [0.5, 0.25, 0.25])],
)
def test_class_shares_are_sinkhorn_scaling_of_the_e_step(given, shares):
    fit = sp.fit(BAYES, X, Y, class_shares=given, unlabeled_weight=0.5, max_steps=4, tol=0, start=retrained(0.0))
    assert_same(fit, plain_em(sinkhorn(np.array(shares)), 4, 0.5))


def test_map_holds_the_same_shares():
    by_em, by_map = (sp.fit(BAYES, X, Y, method=m, class_shares=[3, 3, 4], tol=1e-12) for m in ("em", "map"))
    assert_same(by_map, by_em.params, 1e-3)


def test_shares_hold_when_the_classes_are_thousands_of_nats_apart():
    fit = sp.fit(BAYES, 2000 * X + np.random.default_rng(0).random(X.shape), Y, class_shares=[1, 1, 6])
    assert fit.params["share"] == pytest.approx((np.array([4, 2, 2]) + 1 + 14 * np.array([1, 1, 6])) / 123)


def test_annealing_runs_tempered_em_first():
    fit = sp.fit(BAYES, X, Y, anneal=[0.5], max_steps=1, tol=0, start=retrained(0.0))
    tempered = plain_em(lambda logits: soft(0.5 * logits), 20)
    assert_same(fit, plain_em(soft, 1, params=tempered), 2e-3)


def unit_gaussians(x, y=None):
    mean = numpyro.sample("mean", dist.Normal(0.0, 100.0).expand([3]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Categorical(logits=np.zeros(3)), obs=y)
        numpyro.sample("x", dist.Normal(mean[y], 1.0), obs=x[:, 0])


CENTRES = np.array([-10.0, 0.0, 10.0])
LINE = (CENTRES[TRUTH] + np.random.default_rng(0).normal(size=len(X)))[:, None]


@pytest.mark.parametrize("remedy", [{"restarts": 6}, {"anneal": True}])
def test_restarts_and_annealing_leave_a_poor_optimum(remedy):
    y = np.full(len(X), np.nan)
    y[[0, 3, 6, 9, 12, 1, 4, 2]] = 0, 1, 1, 1, 1, 1, 2, 2  # wrong labels start two classes in one cluster
    stuck, freed = sp.fit(unit_gaussians, LINE, y), sp.fit(unit_gaussians, LINE, y, **remedy)
    assert stuck.converged and stuck.history[-1] < freed.history[-1] - 100
    assert np.sort(freed.params["mean"]) == pytest.approx(CENTRES, abs=1)


def test_a_seed_repeats_its_restarts():
    """After one step the starts still differ, and the poor start that is given cannot be the best."""
    even = {"share": np.full(3, 1 / 3), "probs": np.full((3, 6), 1 / 6)}
    options = {"restarts": 4, "start": even, "max_steps": 1, "tol": 0}
    first, again, other = (sp.fit(BAYES, X, Y, seed=seed, **options) for seed in (4, 4, 5))
    assert_same(first, again.params, 0)
    assert first.history[-1] != other.history[-1]


@pytest.mark.parametrize("method", ["em", "map"])
@pytest.mark.parametrize("order", [[1, 0, 2], [1, 2, 0]])
def test_the_labels_put_swapped_clusters_back(method, order):
    swapped = {"mean": CENTRES[order]}
    left_alone = sp.fit(unit_gaussians, LINE, Y, method=method, start=swapped, max_steps=30, tol=0)
    assert left_alone.predict(CENTRES[order, None].repeat(40, 0)).tolist() == sorted(TRUTH)
    assert sp.fit(unit_gaussians, LINE, Y, method=method, start=swapped).predict(LINE).tolist() == TRUTH.tolist()


def test_a_rare_class_keeps_the_cluster_that_holds_its_labels():
    # Renamed, 10 labels would agree in place of 4 and the objective would be higher, but no rare row would be found.
    x = np.where(np.arange(len(X))[:, None] % 4 == 0, [9.0, 9, 9, 0, 0, 0], [0.0, 0, 0, 9, 9, 9])
    y = np.full(len(X), None)
    y[[0, 4, 1, 2, 3, 5, 6, 7, 9, 10, 14, 15]], y[[11, 13]] = "common", "rare"
    start = {"share": [0.25, 0.75], "probs": (x[:2] + 1) / 33}
    assert sp.fit(BAYES, x, y, start=start).predict_proba(x)[:2, 1] == pytest.approx([0, 1], abs=0.5)


def heavy_tails(x, y=None):
    centre = numpyro.sample("centre", dist.Normal(0.0, 0.5).expand([3]).to_event(1))  # firm, so its weight shows
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Categorical(logits=np.zeros(3)), obs=y)
        numpyro.sample("x", dist.Cauchy(centre[y], 1.0), obs=x[:, 0] / 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("optimizer", "batch_size"),
    [(optax.adam(optax.cosine_decay_schedule(0.05, 400)), 32), (optax.lbfgs(), None)],  # 32 leaves a short last batch
    ids=["adam", "lbfgs"],
)
def test_minibatches_reach_the_full_batchs_maximum(optimizer, batch_size):
    full = sp.fit(heavy_tails, LINE, Y, unlabeled_weight=0.3)
    fit = sp.fit(
        heavy_tails, LINE, Y, unlabeled_weight=0.3, optimizer=optimizer, batch_size=batch_size, max_steps=100, tol=0
    )
    assert (fit.path, fit.method) == ("general", "map")
    assert fit.history[0] < fit.history[-1] == pytest.approx(full.history[-1], abs=0.01)
    assert_same(fit, full.params, 0.02)


def test_minibatches_converge_whatever_the_units():
    x, labels = programs.blobs(d=6, spread=1.5)[0] * [1, 1e4, 1e-4, 1, 100, 1], TRUTH == 0
    full, fit = (sp.fit(sp.models.logistic(), x, labels, batch_size=size) for size in (None, 16))
    assert fit.converged and fit.history.max() == pytest.approx(full.history[-1], abs=0.1)


def lasso(x, y=None):
    w = numpyro.sample("w", dist.Laplace(0.0, 1.0))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=w * x[:, 0]), obs=y)


def test_minibatches_leave_a_kink():
    ones, y = np.ones_like(LINE), np.arange(len(X)) < 91  # the slope 91 - 120 σ(w) - 1 is 0 at w = log 3
    assert sp.fit(lasso, ones, y, batch_size=32).params["w"] == pytest.approx(np.log(3), abs=0.02)


def test_a_logit_of_exactly_zero_has_the_right_score():
    assert sp.fisher(lasso, {"w": 0.0}, np.ones_like(LINE)).joint[0, 0] == pytest.approx(0.25)


def test_minibatches_that_start_at_the_maximum_stop_there():
    fit = sp.fit(heavy_tails, LINE, TRUTH, batch_size=32)
    assert fit.converged and len(fit.history) < 50
    assert_same(fit, sp.fit(heavy_tails, LINE, TRUTH).params, 0.01)


def test_a_diverging_optimiser_warns_and_keeps_its_best_pass():
    with pytest.warns(sp.FitWarning, match="learning rate"):
        fit = sp.fit(heavy_tails, LINE, Y, optimizer=optax.sgd(1e6), batch_size=32)
    assert not fit.converged and np.abs(fit.params["centre"]).max() < 5


def test_too_few_steps_warn():
    with pytest.warns(sp.FitWarning, match="Raise max_steps"):
        assert not sp.fit(BAYES, X, Y, max_steps=2).converged


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unlabeled_weight": -1}, "unlabeled_weight must"),
        ({"restarts": 0}, "restarts must"),
        ({"anneal": [2.0]}, "inverse temperatures"),
        ({"anneal": 0}, "inverse temperatures"),
        ({"class_shares": [0.5, 0.5]}, "a positive share for each"),
        ({"class_shares": "equal"}, 'must be "labeled"'),
        ({"class_shares": {0: 1, 1: 1, 7: 1}}, "a positive share for each"),
        ({"class_shares": "labeled", "hard": True}, "one or the other"),
        ({"method": "em", "batch_size": 8}, 'belong to method="map"'),
        ({"optimizer": optax.adam}, "optax.adam\\(0.01\\)"),
        ({"optimizer": "adam"}, "optax.adam\\(0.01\\)"),
        ({"start": {"share": [1.0]}}, "start has the shapes"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        sp.fit(BAYES, X, Y, **options)
