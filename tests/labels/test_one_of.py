"""`sp.OneOf`: a label as a likelihood, against enumeration, SciPy and the general path."""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax, xlogy
from sklearn.model_selection import cross_val_score

import ssl_prob as sp
from ssl_prob.api.value_input import value_input
from ssl_prob.ensemble.solvers.members import logits_of, solver_for
from ssl_prob.estimation.trial import trial_of
from ssl_prob.inference.estimate import Settings
from ssl_prob.inference.learner import Folds
from ssl_prob.labels.evidence import likelihood_matrix, stacked
from ssl_prob.labels.reading import read_likelihoods
from ssl_prob.loop.learned import Data, Hints, Learned
from ssl_prob.models.normal import isotropic
from ssl_prob.runtime.precision import in_float64

N, SURE, KNOWN = 150, 15, 90
CLASSES = ["a", "b", "c"]
TIED = sp.models.gaussian("tied")


def rows(n=N, width=2, apart=2.5, seed=0):
    truth = np.arange(n) % 3
    return np.random.default_rng(seed).normal(size=(n, width)) + apart * np.eye(3, width)[truth], truth


def mixed_labels(truth, sure=SURE, known=KNOWN):
    """Sure labels, then pairs and soft evidence in turn, then blanks."""
    rng = np.random.default_rng(1)
    y = np.full(len(truth), None)
    y[:sure] = [CLASSES[k] for k in truth[:sure]]
    for row in range(sure, known):
        if row % 2:
            y[row] = sp.OneOf(CLASSES[truth[row]], CLASSES[(truth[row] + rng.integers(1, 3)) % 3])
        else:
            said = truth[row] if rng.random() < 0.55 else rng.integers(3)
            y[row] = sp.OneOf(dict(zip(CLASSES, 0.15 + 0.55 * np.eye(3)[said], strict=True)))
    return y


X, TRUTH = rows()
Y = mixed_labels(TRUTH)
with np.errstate(divide="ignore"):
    LOG_L = np.log(likelihood_matrix(Y, CLASSES))
BLANKED = np.where(np.arange(N) < SURE, Y, None)


def clusters(x, y=None):
    mean = numpyro.sample("mean", dist.Normal(0, 5).expand([3, x.shape[1]]).to_event(2))
    with numpyro.plate("rows", len(x)):
        y = numpyro.sample("y", dist.Categorical(jnp.array([0.2, 0.3, 0.5])), obs=y)
        numpyro.sample("x", dist.Normal(mean[y], 1).to_event(1), obs=x)


def clusters_log_joint(mean, x):
    return stats.norm.logpdf(x[:, None], mean.reshape(3, -1)).sum(2) + np.log([0.2, 0.3, 0.5])


def linear(x, y=None):
    w = numpyro.sample("w", dist.Normal(0, 2).expand([x.shape[1] + 1, 2]).to_event(2))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Categorical(logits=jnp.c_[x @ w[1:] + w[0], jnp.zeros(len(x))]), obs=y)


def linear_log_joint(w, x):
    logits = np.c_[np.c_[np.ones(len(x)), x] @ w.reshape(-1, 2), np.zeros(len(x))]
    return logits - logsumexp(logits, axis=1, keepdims=True)


def scaled(x, y=None):
    w = numpyro.sample("w", dist.Normal(0, 2).expand([x.shape[1], 3]).to_event(2))
    with numpyro.plate("rows", len(x)), numpyro.handlers.scale(scale=2.0):
        numpyro.sample("y", dist.Categorical(logits=x @ w), obs=y)


PROGRAMS = {"mean": (clusters, clusters_log_joint, 5), "w": (linear, linear_log_joint, 2)}


def test_rows_share_their_evidence_and_blanks_cost_nothing():
    y = np.full(100_000, None)
    y[:1000] = [sp.OneOf("a", "b"), sp.OneOf({"c": 4, "a": 1})] * 500
    y[1000:1003] = ["a", sp.OneOf("b"), sp.OneOf(*CLASSES)]
    classes, labels = read_likelihoods(y, len(y))
    assert classes.tolist() == CLASSES  # "c" is named only inside a OneOf
    assert labels.table.shape == (2, 3) and labels.codes[1000:1004].tolist() == [0, 1, -1, -1]
    assert np.exp(labels[:2].log(3)) == pytest.approx(np.array([[1, 1, 0], [0.25, 0, 1]]))


def test_partial_labels_are_tallied_at_the_likeliest_shares():
    y = ["a"] * 300 + ["b"] * 100 + ["c"] * 50 + [sp.OneOf("a", "b")] * 400 + [None]
    assert read_likelihoods(y, len(y))[1].tally(3) == pytest.approx([600, 200, 50], abs=1)


def test_the_likelihood_is_the_sum_over_every_labeling():
    x, y = X[:5], ["a", sp.OneOf("a", "b"), sp.OneOf({"b": 1, "c": 0.3}), None, "c"]
    fit = sp.fit(clusters, x, y)
    joint = np.exp(clusters_log_joint(fit.params["mean"], x)) * likelihood_matrix(y, CLASSES)
    total = sum(joint[range(5), labeling].prod() for labeling in itertools.product(range(3), repeat=5))
    assert fit.log_likelihood(x, y) == pytest.approx(np.log(total), abs=1e-9)
    assert fit.history[-1] == pytest.approx(np.log(total) + stats.norm.logpdf(fit.params["mean"], 0, 5).sum(), abs=1e-8)
    assert (fit.n_labeled, fit.n_partial, fit.n_unlabeled) == (2, 2, 1) and "2 partly labeled" in repr(fit)


@pytest.mark.parametrize("method", ["em", "map"])
@pytest.mark.parametrize("site", PROGRAMS)
def test_a_fit_is_scipys_optimum(site, method):
    model, log_joint, scale = PROGRAMS[site]
    weight = (1.0 + np.arange(N) % 2) * np.where(np.arange(N) < KNOWN, 1, 0.3)

    def loss(v):
        return -weight @ logsumexp(log_joint(v, X) + LOG_L, axis=1) - stats.norm.logpdf(v, 0, scale).sum()

    best = minimize(loss, np.zeros(6), tol=1e-10)
    fit = sp.fit(model, X, Y, method=method, tol=1e-14, unlabeled_weight=0.3, sample_weight=1 + np.arange(N) % 2)
    assert fit.params[site].ravel() == pytest.approx(best.x, abs=1e-4)
    assert fit.history[-1] == pytest.approx(-best.fun, abs=1e-7)


@pytest.mark.parametrize(
    "model", [TIED, pytest.param(sp.models.gaussian("tied", components=2), marks=pytest.mark.slow)]
)
def test_em_is_map(model):
    em = sp.fit(model, X, Y, method="em", tol=1e-13)
    direct = sp.fit(model, X, Y, method="map", tol=1e-13, start=em)
    assert direct.history[-1] == pytest.approx(em.history[-1], abs=1e-6)
    assert np.mean(em.predict(X) == np.array(CLASSES)[TRUTH]) > 0.8


@pytest.mark.parametrize("model", ["auto", TIED, linear], ids=["auto", "tied", "linear"])
def test_one_class_is_a_label_and_all_classes_are_a_blank(model):
    spelled_out = [sp.OneOf(*CLASSES) if label is None else sp.OneOf(label) for label in BLANKED]
    plain, other = sp.fit(model, X, BLANKED), sp.fit(model, X, spelled_out)
    assert np.array_equal(plain.predict_proba(X), other.predict_proba(X))
    assert (other.n_labeled, other.n_partial, other.n_unlabeled) == (SURE, 0, N - SURE)


WORDS = sparse.csr_array(np.random.default_rng(0).poisson(np.exp(rows(width=12)[0] - 1)) * 1.0)
EM = {"method": "em", "max_steps": 60, "tol": 0}
SOLVERS = {
    "logistic": (sp.models.logistic(2.0), X, {"method": "map"}),
    "tied": (TIED, X, EM | {"unlabeled_weight": 0.3}),
    "full": (sp.models.gaussian("full"), X, EM),
    "isotropic": (isotropic(), X, EM | {"class_shares": (0.3, 0.3, 0.4)}),
    "multinomial": (sp.models.multinomial(smoothing=0.1), WORDS, EM),
}


@pytest.mark.parametrize("case", SOLVERS)
def test_a_solver_of_auto_gives_what_the_general_fit_gives(case):
    model, x, options = SOLVERS[case]
    weights = 1.0 + np.arange(N) % 2
    labels = read_likelihoods(Y, N)[1]
    folds = Folds([np.arange(f, KNOWN, 4) for f in range(4)], np.arange(N))
    solver = solver_for(model, (), Settings(**options), x, weights, 3)
    estimate, held_out, _ = solver.solve(labels, folds)
    general = sp.fit(model, x, Y, sample_weight=weights, **options)
    assert softmax(logits_of(model, estimate.params, x), 1) == pytest.approx(general.predict_proba(x), abs=2e-3)
    assert np.all(np.diff(estimate.history) > -1e-6 * np.abs(estimate.history[0]))

    hidden = np.where(np.isin(np.arange(N), folds.scored[0]), None, Y)
    without = sp.fit(model, x, hidden, sample_weight=weights, **options).predict_proba(x)
    assert softmax(solver.refits(stacked(folds.labelings(labels)))[0], 1) == pytest.approx(without, abs=0.02)
    assert softmax(held_out[: len(folds.scored[0])], 1) == pytest.approx(without[folds.scored[0]], abs=0.02)


def test_partial_labels_help_auto():
    x, truth = rows(1300, width=20, apart=2.0)
    y = mixed_labels(truth[:300], sure=6, known=300)
    accuracies = [
        np.mean(sp.fit("auto", x[:300], labels).predict(x[300:]) == np.array(CLASSES)[truth[300:]])
        for labels in (np.where(np.arange(300) < 6, y, None), y)
    ]
    assert accuracies[1] > max(accuracies[0] + 0.08, 0.8)  # no classifier gets over 0.87


@pytest.mark.parametrize("model", ["auto", TIED, linear], ids=["auto", "tied", "linear"])
def test_no_sure_label_is_needed(model):
    fit = sp.fit(model, X, mixed_labels(TRUTH, sure=0, known=N))
    assert fit.classes.tolist() == CLASSES and np.mean(fit.predict(X) == fit.classes[TRUTH]) > 0.8


def test_classes_that_no_label_tells_apart_are_named():
    with pytest.warns(sp.FitWarning, match="No label tells 'a' from 'b'"):
        sp.fit(linear, X, ["c" if k == 2 else sp.OneOf("a", "b") for k in TRUTH])


@pytest.mark.parametrize("model", ["auto", TIED], ids=["auto", "tied"])
def test_a_fold_hides_a_rows_evidence_and_its_copys(model):
    """Rows 0 and 20 are one case, with a sure label and a partial one."""
    x = X.copy()
    x[20] = x[0]
    fit = sp.fit(model, x, Y)
    trial = in_float64(trial_of)(fit, fit.encode(x), fit.labels(Y, N), 0)
    assert trial.copies.representative[20] == 0
    folds = Folds(trial._folds, trial.copies.representative)
    for scored, labeling in zip(folds.scored, folds.labelings(trial.labels), strict=True):
        assert not labeling.known[scored].any() and labeling.known[0] == labeling.known[20]
    assert sorted(np.concatenate(folds.scored)) == [row for row in range(KNOWN) if row != 20]
    held_out = in_float64(trial.held_out)()
    assert held_out.shape == (KNOWN, 3) and np.array_equal(held_out[0], held_out[20])


@pytest.mark.parametrize("model", ["auto", TIED], ids=["auto", "tied"])
def test_partial_labels_widen_the_accuracy_unless_the_sure_ones_are_the_sample(model):
    y = mixed_labels(TRUTH, sure=60)
    fit = sp.fit(model, X, y)
    wide, narrow = sp.value(fit, X, y, random_rows=range(KNOWN)), sp.value(fit, X, y, random_rows=range(60))
    assert wide.accuracy.n_rows == narrow.accuracy.n_rows == wide.n_labeled == 60
    right = round(60 * narrow.accuracy.estimate)
    assert narrow.accuracy.interval[0] == pytest.approx(stats.beta.ppf(0.05, right, 61 - right))
    assert wide.accuracy.interval[0] == pytest.approx(stats.beta.ppf(0.05, right, 91 - right))
    assert "any outcome on the 30" in " ".join(wide.notes) and "any outcome" not in " ".join(narrow.notes)


def test_without_sure_labels_there_is_no_accuracy():
    y = mixed_labels(TRUTH, sure=0)
    value = sp.value(sp.fit(TIED, X, y), X, y)
    assert value.accuracy is None and "OneOf" in value.notes[0] and np.isfinite(value.equivalent_labels)


def test_auto_keeps_its_held_out_predictions_only_for_the_same_evidence(tmp_path):
    sp.fit("auto", X, Y).save(tmp_path / "fit")
    fit = sp.load(tmp_path / "fit")
    other = [sp.OneOf({name: p**2 for name, p in v.likelihoods.items()}) if isinstance(v, sp.OneOf) else v for v in Y]
    assert fit.n_partial == KNOWN - SURE and value_input(fit, X, other, None).comparison.held_out is None
    terms = logsumexp(np.log(fit.predict_proba(X)) + LOG_L, axis=1)
    assert fit.log_likelihood(X, Y) == pytest.approx(terms.sum())


@pytest.mark.parametrize("strategy", ["auto", "margin", "random"])
def test_a_partly_labeled_row_may_be_selected(strategy):
    y = mixed_labels(TRUTH, known=N)
    batch = sp.select(sp.fit(linear, X, y), X, y, 5, strategy=strategy)
    assert len(batch) == 5 and batch.indices.min() >= SURE and batch.strategy == strategy
    assert len(sp.select(None, X, y, N)) == N - SURE


def test_compare_scores_the_classes_that_a_label_leaves_open():
    def fixed(x, y=None):
        numpyro.sample("unused", dist.Normal())
        with numpyro.plate("rows", len(x)):
            numpyro.sample("y", dist.Categorical(logits=x @ np.eye(2, 3)), obs=y)

    table = sp.compare({"fixed": sp.fit(fixed, X, Y), "tied": sp.fit(TIED, X, Y)}, X, Y)
    losses = -logsumexp(np.log(softmax(X @ np.eye(2, 3), axis=1)) + LOG_L, axis=1)
    assert table.log_loss["fixed"] == pytest.approx(losses[:KNOWN].mean())
    assert table.log_loss["tied"] < table.log_loss["fixed"]


@pytest.mark.parametrize("site", PROGRAMS)
def test_standard_errors_are_the_sandwich_of_the_same_likelihood(site):
    model, log_joint, scale = PROGRAMS[site]
    x, truth = rows(1500, apart=1.5)
    y = mixed_labels(truth, sure=30, known=1200)
    fit = sp.fit(model, x, y, tol=1e-13)
    likelihoods = likelihood_matrix(y, CLASSES)
    steps = 1e-4 * np.eye(6)

    def scores(v):
        terms = [[np.log((np.exp(log_joint(v + s, x)) * likelihoods).sum(1)) for s in (step, -step)] for step in steps]
        return np.array([after - before for after, before in terms]) / 2e-4

    v = fit.params[site].ravel()
    inverse = np.linalg.inv(np.eye(6) / scale**2 - [(scores(v + s) - scores(v - s)).sum(1) / 2e-4 for s in steps])
    expected = np.sqrt(np.square(inverse @ scores(v)).sum(1))
    assert fit.standard_errors(x, y)[site].ravel() == pytest.approx(expected, rel=0.04)


def test_the_posterior_has_each_labels_probability():
    data = sp.fit(clusters, X, Y).to_arviz(X, Y, draws=4, chains=1)
    log_joint = clusters_log_joint(data.posterior["mean"].values[0, 0], X)
    expected = logsumexp(log_joint + LOG_L, axis=1) - logsumexp(log_joint, axis=1)
    assert data.log_likelihood["y"].values[0, 0] == pytest.approx(expected[:KNOWN])
    assert data.observed_data["y"].values.tolist() == [*TRUTH[:SURE], *[-1] * (KNOWN - SURE)]


def test_a_mask_hides_a_partial_label():
    def masked(x, counts, y=None):
        w = numpyro.sample("w", dist.Normal(0, 2).expand([x.shape[1], 3]).to_event(2))
        with numpyro.plate("rows", len(x)), numpyro.handlers.mask(mask=counts > 0):
            numpyro.sample("y", dist.Categorical(logits=x @ w), obs=y)

    fit = sp.fit(masked, {"x": X, "counts": 1.0 * (np.arange(N) < 50)}, Y)
    blank = sp.fit(masked, {"x": X, "counts": np.ones(N)}, np.where(np.arange(N) < 50, Y, None))
    assert fit.n_partial == 50 - SURE and fit.params["w"] == pytest.approx(blank.params["w"], abs=1e-6)


def test_a_partial_label_counts_as_given_at_the_site_labeled():
    def picky(x, y=None, labeled=None):
        mean = numpyro.sample("mean", dist.Normal(0, 5).expand([3, x.shape[1]]).to_event(2))
        with numpyro.plate("rows", len(x)):
            y = numpyro.sample("y", dist.Categorical(jnp.array([0.2, 0.3, 0.5])), obs=y)
            numpyro.sample("x", dist.Normal(mean[y], 1).to_event(1), obs=x)
            numpyro.sample("labeled", dist.Bernoulli(jnp.array([0.3, 0.6, 0.8])[y]), obs=labeled)

    fit = sp.fit(picky, X, Y)
    chance = stats.bernoulli.logpmf(1 * (np.arange(N) < KNOWN)[:, None], [0.3, 0.6, 0.8])
    expected = logsumexp(clusters_log_joint(fit.params["mean"], X) + LOG_L + chance, axis=1).sum()
    assert fit.log_likelihood(X, Y) == pytest.approx(expected)


def with_latent(x, y=None):
    """`clusters`, with half of the noise in a latent."""
    mean = numpyro.sample("mean", dist.Normal(0, 5).expand([3, 2]).to_event(2))
    with numpyro.plate("rows", len(x)):
        y = numpyro.sample("y", dist.Categorical(jnp.array([0.2, 0.3, 0.5])), obs=y)
        z = numpyro.sample("z", dist.Normal(mean[y], 0.5**0.5).to_event(1))
        numpyro.sample("x", dist.Normal(z, 0.5**0.5).to_event(1), obs=x)


def test_a_guides_classifier_is_held_to_the_classes_that_are_open():
    mean = 2.5 * np.eye(3, 2)

    def guide(x, y=None):
        with numpyro.plate("rows", len(x)):
            y = numpyro.sample("y", dist.Categorical(logits=x @ np.eye(2, 3)), obs=y)
            numpyro.sample("z", dist.Normal((x + jnp.asarray(mean)[y]) / 2, 0.5).to_event(1))

    fit = sp.fit(with_latent, X, Y, guide=guide, start={"mean": mean}, optimizer=optax.sgd(0.0), max_steps=1, tol=0)
    joint = softmax(X @ np.eye(2, 3), axis=1) * np.exp(LOG_L)
    q = joint / joint.sum(1, keepdims=True)
    bound = np.sum(xlogy(q, np.exp(clusters_log_joint(mean, X) + LOG_L)) - xlogy(q, q)) + np.log(joint.sum(1)).sum()
    assert fit.history[-1] == pytest.approx(bound + stats.norm.logpdf(mean, 0, 5).sum(), rel=1e-10)


@pytest.mark.slow
def test_a_guided_fit_learns_from_partial_labels():
    def guide(x, y=None):
        shift = numpyro.param("shift", jnp.zeros((3, 2)))
        with numpyro.plate("rows", len(x)):
            numpyro.sample("z", dist.Normal((x + shift[y]) / 2, 0.5).to_event(1))

    y = mixed_labels(TRUTH, sure=0)
    guided = sp.fit(with_latent, X, y, guide=guide, tol=1e-4)  # the guide can be the exact posterior
    assert guided.params["mean"] == pytest.approx(sp.fit(clusters, X, y).params["mean"], abs=0.15)


def test_cross_validation_trains_on_partial_labels_and_scores_the_sure_ones():
    x = X.copy()
    x[20] = x[0]
    for train, test in sp.LabeledKFold(3).split(x, Y):
        assert test.max() < SURE and (0 in test) == (20 not in train) and set(range(21, N)) <= set(train)
    assert cross_val_score(sp.Classifier(TIED), x, Y, cv=sp.LabeledKFold(3), error_score="raise").mean() > 0.7
    frame = pd.DataFrame(X, columns=["u", "v"])
    assert sp.Classifier(TIED).fit(frame, pd.Series(Y)).fit_.n_partial == KNOWN - SURE


def learned(model, spelling):
    values = {row: label for row, label in enumerate(Y) if label is not None}
    return Learned(Data(X, range(N), model, 0, spelling=spelling), values, tuple(CLASSES), Hints(True, {}, None))


def test_a_loop_passes_partial_labels_on_in_the_fits_spelling():
    own = learned(TIED, dict(zip(CLASSES, [7, 8, 9], strict=True)))
    assert own.fit.classes.tolist() == [7, 8, 9]
    assert np.array_equal(own.fitted_p, sp.fit(TIED, X, Y).predict_proba(X))
    assert np.array_equal((own.p != own.fitted_p).any(1), np.arange(N) < KNOWN)


def test_a_tie_does_not_end_a_loop_whose_program_scales_its_labels():
    assert learned(scaled, {}).fit.n_unlabeled == N - SURE


def regression(x, y=None):
    w = numpyro.sample("w", dist.Normal())
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(w * x[:, 0]), obs=y)


REFUSED = {
    "names classes, but this model's y is a number": lambda: sp.fit(regression, X[:2], [1.0, sp.OneOf(1, 2)]),
    "Site 'y' is scaled.*OneOf": lambda: sp.fit(scaled, X, Y),
    "'c' at row 1, which is not one of": lambda: sp.fit(TIED, X[:2], ["a", sp.OneOf("a", "c")], classes=["a", "b"]),
    r"mixes text \('a' at row 0\) and numbers \(1 at row 1": lambda: sp.fit(TIED, X[:2], ["a", sp.OneOf(1, 2)]),
    "OneOf at row 1 of y names -1": lambda: sp.fit(TIED, X[:2], [0, sp.OneOf(1, -1)], missing_label=-1),
    "OneOf at row 15, but only sure": lambda: sp.fisher(clusters, {"mean": np.eye(3, 2)}, X, y=Y),
    "OneOf, which cannot say": lambda: sp.Classifier(TIED).fit(X, Y).score(X, Y),
    "y_test has blanks or a OneOf": lambda: sp.simulate(TIED, X, TRUTH, X[:KNOWN], Y[:KNOWN], [9]),
    "OneOf.* at row 1, but a row's tags": lambda: sp.fit(TIED, X[:2], [["a", "b"], sp.OneOf("a", "b")]),
    "Code y as.*OneOf": lambda: sp.margin.svm(X[:3], [1, -1, sp.OneOf(1, -1)]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_where_it_cannot_be_right_it_is_refused(message):
    with pytest.raises(ValueError, match=message):
        REFUSED[message]()


def test_a_class_of_partial_labels_is_no_lone_row_in_a_file(tmp_path):
    y = mixed_labels(TRUTH, sure=0, known=N - 1)
    fit = sp.fit(TIED, X, y)
    fit.save(tmp_path / "fit")
    assert sp.load(tmp_path / "fit").log_likelihood(X, y) == pytest.approx(fit.log_likelihood(X, y))
