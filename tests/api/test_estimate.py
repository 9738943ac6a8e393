"""`sp.estimate` and `loop.estimate`, against closed forms, fits to all the labels, and simulation."""

import pickle

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy.optimize import root
from scipy.special import expit, rel_entr
from scipy.stats import binomtest

import ssl_prob as sp
from ssl_prob.features.groups import read_groups
from tests import programs

N = 2000
MODEL = sp.models.logistic()


def odds(dose, y=None):
    w = numpyro.sample("w", dist.Normal(0.0, 100.0).expand([2]).to_event(1))
    numpyro.deterministic("ratio", jnp.exp(w[1]))
    with numpyro.plate("rows", dose.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=w[0] + w[1] * dose), obs=y)


def population(seed=0):
    rng = np.random.default_rng(seed)
    dose, site = rng.normal(size=N), rng.choice(["east", "north", "west"], N, p=[0.6, 0.3, 0.1])
    p = expit(dose - 1 + (site == "north") + 3 * (sign := rng.normal(size=N)))
    return pd.DataFrame({"dose": dose, "sign": sign, "site": site}), 1 * (rng.random(N) < p), p


def sampled(truth, chance, seed=0):
    return np.where(np.random.default_rng([seed, 1]).random(len(truth)) < chance, truth, np.nan)


def holds(table, truth):
    return ((table["low"] <= np.asarray(truth) + 1e-9) & (np.asarray(truth) - 1e-9 <= table["high"])).to_numpy()


X, TRUTH, P = population()
Y = sampled(TRUTH, 0.1)
KNOWN = ~np.isnan(Y)


def test_with_nothing_to_go_on_it_is_the_plain_estimate():
    truth = np.arange(100_000) % 3 == 0
    y = np.where(np.arange(100_000) < 300, truth, np.nan)
    estimate, low, high, worth = sp.estimate(np.zeros((100_000, 1)), y, predictions=np.full(100_000, 0.9)).loc[1]
    assert estimate == pytest.approx(100_000 / 3) and worth == pytest.approx(300, rel=0.03)
    assert np.array([low, high]) / 100_000 == pytest.approx(binomtest(100, 300).proportion_ci(0.9, "wilson"), abs=0.001)


def test_unequal_chances_give_hajeks_estimate_and_its_variance():
    chance = np.where(X["dose"] > 0, 0.5, 0.15)
    y = sampled(TRUTH, chance)
    known = ~np.isnan(y)
    estimate, low, high, _ = sp.estimate(X, y, chance=chance, predictions=np.full(N, TRUTH.mean())).loc[1]
    rest = np.average(y[known], weights=1 / chance[known] - 1)
    assert estimate == pytest.approx(np.nansum(y) + rest * (~known).sum())
    variance = np.sum(((1 - chance) / chance**2 * (y - rest) ** 2)[known])
    assert high - low == pytest.approx(2 * 1.645 * variance**0.5, rel=0.06)


def test_a_programs_parameters_solve_the_estimating_equation():
    table = sp.estimate(X, Y, of=odds, predictions=P)
    x, weight = np.c_[np.ones(N), X["dose"]], KNOWN / KNOWN.mean()

    def equation(w, scale, p):
        predicted = scale * (p - expit(x @ w))
        return x.T @ (predicted + weight * (np.nan_to_num(Y) - expit(x @ w) - predicted)) - w / 100**2

    # The predictions that contradict the labels' own fit most are drawn towards it, in as many rows as 3 draws meet.
    own = expit(x @ root(equation, np.zeros(2), (0.0, P)).x)
    divergence = rel_entr(P, own) + rel_entr(1 - P, 1 - own)
    kept = np.minimum(np.quantile(divergence, 1 - 3 / KNOWN.sum()) / divergence, 1)
    tapered = kept * P + (1 - kept) * own
    solutions = np.array([root(equation, np.zeros(2), (scale, tapered)).x for scale in np.linspace(0.7, 1, 301)])
    assert np.abs(solutions - table["estimate"][:2].to_numpy()).max(1).min() < 2e-4
    assert list(table.index) == ["w[0]", "w[1]", "ratio"] and (table["worth"] > 1.5 * KNOWN.sum()).all()
    assert table.loc["ratio"][:3].tolist() == pytest.approx(np.exp(table.loc["w[1]"][:3]))


def test_with_every_label_it_is_the_fit():
    for model, rows in ((odds, X), (programs.two_gaussians, X[["sign"]])):
        fit = sp.fit(model, rows, TRUTH)
        table = sp.estimate(rows, TRUTH, of=model)
        expected = np.concatenate([np.ravel(value) for value in (fit.params | fit.deterministic).values()])
        assert table.iloc[:, :3].to_numpy() == pytest.approx(np.tile(expected, (3, 1)).T, abs=1e-3)
    assert sp.estimate(X, TRUTH).loc[1].tolist() == [TRUTH.sum()] * 3 + [N]


def test_a_regression_takes_classes_that_are_numbers():
    def linear(dose, y=None):
        w = numpyro.sample("w", dist.Normal(0.0, 100.0).expand([2]).to_event(1))
        with numpyro.plate("rows", dose.shape[0]):
            numpyro.sample("y", dist.Normal(w[0] + w[1] * dose, 1.0), obs=y)

    table = sp.estimate(X, 10 * Y, of=linear, model=MODEL, level=0.99)
    assert holds(table, np.polyfit(X["dose"], 10 * TRUTH, 1)[::-1]).all() and (table["high"] - table["low"] < 1.5).all()


@pytest.mark.parametrize("useful", [True, False])
def test_ranges_of_groups_and_their_differences_hold(useful):
    counts = pd.crosstab(X["site"], TRUTH)
    shares = counts.div(counts.sum(axis=1), axis=0)
    chance = np.clip(0.05 + 0.1 * (X["dose"] > 0.5), 0, 1)
    p = P if useful else np.random.default_rng(1).random(N)
    of_groups, of_differences = [], []
    for seed in range(200):
        options = {"groups": "site", "chance": chance, "predictions": p}
        y = sampled(TRUTH, chance, seed)
        of_groups.append(holds(sp.estimate(X, y, **options), counts.stack()))
        of_differences.append(holds(sp.estimate(X, y, versus="east", **options), (shares - shares.iloc[0])[1:].stack()))
    assert 0.88 <= np.mean(of_groups) <= 0.96 and 0.88 <= np.mean(of_differences) <= 0.96


@pytest.mark.slow
@pytest.mark.parametrize("useful", [True, False])
def test_ranges_of_parameters_hold(useful):
    truth = sp.estimate(X, TRUTH, of=odds)["estimate"]
    p = P if useful else np.random.default_rng(1).random(N)
    held = [holds(sp.estimate(X, sampled(TRUTH, 0.08, seed), of=odds, predictions=p), truth) for seed in range(500)]
    assert 0.88 <= np.mean(held) <= 0.95


def test_a_group_with_no_label_can_be_anything():
    y = np.where(X["site"] == "west", np.nan, Y)
    size = np.sum(X["site"] == "west")
    table = sp.estimate(X, y, groups="site", model=MODEL)
    assert table.index.names == ["site", "class"] and table.loc["west", 1].tolist()[1:] == [0, size, 0]
    _, low, high, _ = sp.estimate(X, y, groups="site", versus="west", model=MODEL).loc["east", 1]
    assert high - low > 1
    parameters = sp.estimate(X, y, of=odds, groups="site", model=MODEL, level=0.99)
    assert parameters.loc["west", ["low", "high"]].to_numpy().tolist() == [[-np.inf, np.inf]] * 2 + [[0, np.inf]]
    east = X["site"] == "east"
    assert holds(parameters.loc["east"], sp.estimate(X[east], TRUTH[east], of=odds)["estimate"]).all()
    apart = sp.estimate(X, y, of=odds, groups="site", versus="east", model=MODEL)
    assert apart["estimate"]["north"].tolist() == pytest.approx(
        parameters["estimate"]["north"] - parameters["estimate"]["east"]
    )


def test_a_far_row_that_is_mispredicted_does_not_decide_a_coefficient():
    rows, truth, p = X.copy(), TRUTH.copy(), P.copy()
    far = np.flatnonzero(~KNOWN)[:3]
    rows.loc[far, "dose"], truth[far], p[far] = 300.0, 1, 0.05
    assert holds(sp.estimate(rows, Y, of=odds, predictions=p), sp.estimate(rows, truth, of=odds)["estimate"]).all()


def test_a_category_with_no_label_gets_a_wide_range_however_sure_the_predictions_are():
    rare = 1.0 * (np.arange(N) < 30)
    rows, truth = X.assign(dose=rare), np.where(rare, np.arange(N) % 3 > 0, TRUTH)
    y = np.where(rare, np.nan, Y)
    table = sp.estimate(rows, y, of=odds, predictions=np.where(rare, 0.03, P))
    assert holds(table, sp.estimate(rows, truth, of=odds)["estimate"]).all()


def test_a_label_that_leaves_classes_open_widens_the_range_by_what_it_stands_for():
    y = pd.Series(Y, dtype=object)
    y[np.flatnonzero(Y == 1)[:20]] = sp.OneOf({0.0: 0.5, 1.0: 1.0})
    for of, name in ((None, 1), (odds, "w[0]")):
        sure, vague = (sp.estimate(X, labels, of=of, predictions=P).loc[name] for labels in (Y, y))
        assert vague["high"] == pytest.approx(sure["high"], abs=0.1 * (sure["high"] - sure["low"]))
        assert vague["low"] < sure["low"] - (sure["high"] - sure["low"]) / 2


def test_tags_are_counted_one_by_one():
    tags = pd.DataFrame({"ill": Y, "high": np.where(KNOWN, X["dose"] > 1, np.nan)})
    table = sp.estimate(X, tags, model=MODEL, level=0.99)
    assert table.index.name == "tag" and holds(table, [TRUTH.sum(), np.sum(X["dose"] > 1)]).all()
    assert table.loc["ill"].tolist() == pytest.approx(sp.estimate(X, Y, model=MODEL, level=0.99).loc[1].tolist())


@pytest.mark.parametrize(
    "y, options, message",
    [
        (sampled(TRUTH, 0.2 * (X["dose"] > -0.5)), {}, "not a plain random sample.*column 'dose'"),
        (sampled(TRUTH, np.where(TRUTH, 0.15, 0.02)), {}, "not a plain random sample"),
        (sampled(TRUTH, np.where(np.abs(P - 0.5) < 0.25, 0.3, 0.03)), {}, "how unsure the model is"),
        (Y, {"chance": 0.2}, "their number, which should be about 400"),
        (Y, {"chance": np.where(X["dose"] > 0, 0.18, 0.02)}, "their chances"),
        (Y, {"chance": 0.1 * (X["dose"] > 0)}, "has a label, but its chance is 0"),
        (Y, {"chance": np.full(N, 10)}, "a probability from 0 to 1"),
        (Y, {"groups": "place"}, "which X lacks"),
        (Y, {"groups": "dose"}, "2,000 different values"),
        (Y, {"groups": "site", "versus": "south"}, "not one of the groups"),
        (Y, {"versus": "east"}, "needs two or more groups"),
        (Y, {"level": 90}, "below 1"),
        (Y, {"predictions": np.ones((N, 2))}, "the probabilities of"),
        (None, {}, "No row is labeled"),
    ],
)
def test_what_would_give_false_ranges_is_refused(y, options, message):
    with pytest.raises(ValueError, match=message):
        sp.estimate(X, y, model=MODEL, **options)


@pytest.mark.parametrize(
    "values, names, codes",
    [
        (
            pd.to_datetime(["2024-02-29", "2023-12-01", None, "2024-02-01"]),
            ["2023-12", "2024-02", "(blank)"],
            [1, 0, 2, 1],
        ),
        (["13/01/2024", "01/02/2024", "02/01/2024", ""], ["2024-01", "2024-02", "(blank)"], [0, 1, 0, 2]),
        (["2024-01-31T23:30:00-05:00"] * 4, ["2024-01"], [0] * 4),
        (["week 10", "week 2", "week 2", "week 1"], ["week 1", "week 2", "week 10"], [2, 1, 1, 0]),
        (["Mar", "Jan", "Feb", "Jan"], ["Jan", "Feb", "Mar"], [2, 0, 1, 0]),
        ([10, 9, 9, 10], [9, 10], [1, 0, 0, 1]),
        (pd.Categorical(["low", "high", "high", "low"], ["low", "mid", "high"], True), ["low", "high"], [0, 1, 1, 0]),
        ([None] * 4, ["(blank)"], [0] * 4),
    ],
)
def test_groups_come_in_their_own_order(values, names, codes):
    found = read_groups(np.zeros((4, 1)), values)
    assert (found.names, found.codes.tolist()) == (names, codes)


def labeled(loop, n, truth=TRUTH):
    for _ in range(n // 40):
        rows = loop.ask(40)
        loop.tell(rows, truth[rows])
    return loop


def test_a_loop_estimates_from_its_draws_and_groups_can_be_named_afterwards():
    loop = labeled(sp.Loop(X, None, model=MODEL, goal="count"), 200)
    assert loop.estimate().iloc[:, :3].equals(loop.status().counts)
    assert holds(loop.estimate(groups="site", level=0.99), pd.crosstab(X["site"], TRUTH).stack()).all()
    assert holds(loop.estimate(of=odds, level=0.99), sp.estimate(X, TRUTH, of=odds)["estimate"]).all()


def test_draws_aim_at_the_groups_until_each_is_narrow():
    loop = labeled(sp.Loop(X, None, model=MODEL, goal="count", groups="site"), 160)
    assert X["site"][pd.notna(loop.y)].value_counts()["west"] > 30 and "in the group" in loop.status().reason
    while not loop.status().stop:
        labeled(loop, 40)
    table = loop.estimate().xs(1, level="class")
    assert ((table["high"] - table["low"]) / X["site"].value_counts()).max() <= 0.1 and loop.status().n_labeled < 600
    assert loop.estimate(groups=False).iloc[:, :3].equals(loop.status().counts)


def test_a_loop_keeps_groups_that_were_given_by_row():
    x, ids = X[["dose", "sign"]], [f"row {i}" for i in range(N)]
    loop = sp.Loop(x[:1500], None, model=MODEL, goal="count", groups=X["site"][:1500], ids=ids[:1500])
    labeled(loop, 80)
    with pytest.raises(ValueError, match="Give the new rows' groups"):
        loop.add_rows(x[1500:], ids[1500:])
    loop.add_rows(x[1500:], ids[1500:], groups=X["site"][1500:])
    table = labeled(loop, 120).estimate(level=0.99)
    assert holds(table, pd.crosstab(X["site"], TRUTH).stack()).all() and (table["worth"] > 50).all()
    assert pickle.loads(pickle.dumps(loop)).estimate(level=0.99).equals(table)
    assert table.to_numpy() == pytest.approx(loop.estimate(groups=X["site"], level=0.99).to_numpy())
