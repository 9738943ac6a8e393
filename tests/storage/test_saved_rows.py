"""Try to read the training rows back from a saved file."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy.sparse import issparse
from scipy.spatial.distance import cdist, pdist

import ssl_prob as sp
from ssl_prob.ensemble.solvers.forest import Forest
from ssl_prob.features.summaries import GROUP, group_centres
from ssl_prob.features.transforms import NeighbourAverage, RankTransform, SideBySide

FIXTURES = Path(__file__).parents[1] / "fixtures"
N = 600


def staff():
    """With one executive, who is the only row of that class and the only one with a bonus."""
    rng = np.random.default_rng(0)
    grade = np.arange(N) % 2
    X = pd.DataFrame(
        {
            "salary": np.exp(rng.normal(10.5 + 0.6 * grade, 0.5)).round(2),
            "savings": np.where(rng.random(N) < 0.1, rng.uniform(1e3, 9e4, N), 0).round(2),
            "age": rng.normal(40 + 5 * grade, 9),
            "tenure": rng.gamma(2, 3, N),
            "score": rng.normal(grade, 1),
            "commute": rng.gamma(3, 9, N),
            "bonus": np.r_[123456.78, np.zeros(N - 1)],
            "manager": ["ann@example.org", "bo@example.org", *rng.choice(["cy", "di", "ed"], N - 2)],
        }
    )
    X.loc[0, ["salary", "age", "tenure", "score", "commute"]] = 987654.32, 91.234, 55.678, 9.876, 321.987
    y = np.where(np.arange(N) < 80, np.array(["junior", "senior"], object)[grade], None)
    y[0] = "executive"
    return X, y


def stored(path):
    """Every array of the file, the numbers of its document as one more, and all its text."""
    with zipfile.ZipFile(path) as file:
        text = file.read("model.json").decode()
        arrays = [np.load(io.BytesIO(file.read(name))) for name in file.namelist() if name.endswith(".npy")]
    numbers = []
    json.loads(text, parse_float=lambda number: numbers.append(float(number)))
    text += " ".join(str(array.tolist()) for array in arrays if array.dtype.kind == "U")
    return [np.array(numbers), *(array for array in arrays if array.dtype.kind == "f")], text


def stages(steps, z):
    """The rows after each step, which is every form in which a file could hold them."""
    for step in steps:
        if isinstance(step, Forest):
            return
        if isinstance(step, SideBySide):
            yield from (stage for series in step.series for stage in stages(series, z))
        z = step(z)
        if not isinstance(step, NeighbourAverage):  # it gives a row that is near one group that group's own value
            yield z.toarray() if issparse(z) else z


def every_stage(fit, X):
    x = fit.features(X)
    found = [z for part in fit.parts for z in stages(part.fit.features.steps, x)]
    return list({z.tobytes(): z for z in [x.toarray() if issparse(x) else x, *found]}.values())


def rows_found(arrays, forms):
    """The rows to which some stored vector is ten times nearer than any other row is."""
    found = set()
    for z in forms:
        vectors = [v.reshape(-1, z.shape[1]) for a in arrays for v in (a, a.T) if v.shape[-1:] == z.shape[1:]]
        if vectors and z.shape[1] > 3:
            apart = np.sort(cdist(z, z), axis=1)[:, 1]
            nearest = np.nanmin(cdist(z, np.vstack(vectors)), axis=1)
            found.update(np.flatnonzero(nearest < 0.1 * apart - 1e-9).tolist())
    return found


def cells_found(arrays, forms):
    """The values that only one row has, and that are in the file to ten digits."""
    held = np.sort(np.concatenate([array.ravel() for array in arrays]))
    found = []
    for column in (column for z in forms if z.shape[1] < 30 for column in z.T):
        values, counts = np.unique(column, return_counts=True)
        own = values[(counts == 1) & (np.abs(values) > 1e-6) & (values != 1)]  # 0 and 1 are in any file
        slack = 1e-10 * np.abs(own)
        found += own[np.searchsorted(held, own - slack) < np.searchsorted(held, own + slack)].tolist()
    return found


def reloaded(fit, X, path, **options):
    fit.save(path)
    loaded = sp.load(path, **options)
    np.testing.assert_array_equal(loaded.predict_proba(X), fit.predict_proba(X))
    return loaded


@pytest.mark.parametrize("weight", [None, pytest.param(7, marks=pytest.mark.slow)])
def test_no_row_and_no_cell_of_a_table(tmp_path, weight):
    X, y = staff()
    fit = sp.fit("auto", X, y, sample_weight=weight and np.full(N, weight))
    loaded = reloaded(fit, X, tmp_path / "model")
    arrays, text = stored(tmp_path / "model")
    forms = every_stage(loaded, X)
    # The executive lies so far out that any point near its class is nearer to it than the other rows are.
    assert rows_found(arrays, forms) <= {0}
    # A cell beyond the last knot is clipped to the end of its curve, which is the same whatever the cell was.
    [curves] = [step for step in loaded.members[0].features.steps if isinstance(step, RankTransform)]
    assert set(cells_found(arrays, forms)) <= set(curves.values[:, [0, -1]].ravel())
    assert weight or "example.org" not in text
    assert not any(80 in array.shape or N in array.shape for array in arrays)
    for total in (1, N):  # the only bonus, from its column's mean
        assert not any(np.isclose(array * total, 123456.78, rtol=0.01, atol=0).any() for array in arrays[:1])

    for member in (member for member in loaded.members if "mean" in member.params):
        z = member.features(X)
        assert np.linalg.norm((member.params["mean"][0] - z[0]) / z.std(0)) > 0.1

    # Thresholds midway between cells would give the cells by their sums and differences.
    [trees] = [member for member in loaded.members if isinstance(member.features.steps[-1], Forest)]
    forest = trees.features.steps[-1]
    salaries = list(stages(trees.features.steps, loaded.features(X)))[-1][:80, 0]
    thresholds = np.unique(forest.thresholds[forest.columns == 0])
    midpoints = (salaries[:, None] + salaries).ravel() / 2 + 1e-6
    assert len(thresholds) > 5
    assert np.mean(np.abs(thresholds[:, None] - midpoints).min(1) < 1e-7) < 0.2


def test_the_same_search_finds_the_rows_of_an_old_file():
    path = FIXTURES / "format-2-forest" / "auto-table.sslprob"
    X = pd.DataFrame(json.loads(path.with_suffix(".json").read_text())["X"])
    forms, (arrays, _) = every_stage(sp.load(path), X), stored(path)
    assert rows_found(arrays, forms) == set(range(len(X))) and cells_found(arrays, forms)


def test_a_group_has_five_rows_and_hides_the_only_cell_that_is_not_zero():
    rng = np.random.default_rng(0)
    z = np.c_[rng.normal(size=(203, 3)), np.where(np.arange(203) % 20 == 0, rng.uniform(0.1, 0.3, 203), 0)]
    centres, means = group_centres(z)
    sizes = np.diff(means.indptr)
    assert sizes.min() == GROUP and sizes.sum() == len(z)
    assert not np.isclose((centres[:, 3] * sizes)[:, None], z[::20, 3], rtol=1e-4).any()


def letters(texts):
    return np.array([[text.count(letter) for letter in "abcdefghijklmnopqrstuvwxyz"] for text in texts], float)


def letters_to_staff():
    rng = np.random.default_rng(0)
    vocabulary = ["".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), 7)) for _ in range(900)]
    kind = np.arange(300) % 2
    texts = [" ".join(rng.choice(vocabulary[300 * k :][:600], rng.integers(8, 20), replace=False)) for k in kind]
    texts[0] += " zebulon@example.org"
    return texts, np.where(np.arange(300) < 30, kind, np.nan)


def test_the_words_of_a_labeled_text_cannot_be_put_together(tmp_path):
    texts, y = letters_to_staff()
    loaded = reloaded(sp.fit("auto", texts, y), texts, tmp_path / "model")
    arrays, text = stored(tmp_path / "model")
    assert "zebulon" not in text and not rows_found(arrays, every_stage(loaded, texts))

    # Without rounding, weight over idf is one number for all the words that only one labeled text has.
    member = loaded.members[0]
    labeled, idf = member.features(texts[:30]).toarray() > 0, member.features.steps[1].idf
    own = labeled.sum(0) == 1
    same_text = pdist(labeled.argmax(0)[own, None]) == 0
    same_number = pdist((member.params["w"][own] / idf[own])[:, None]) < 1e-9
    assert same_text[same_number].mean() < 0.25

    # A fingerprint fits many texts, so it cannot be searched back to one.
    assert loaded._novelty.buckets < 2**16 and (loaded._novelty.known % 1 == 0).all()


@pytest.mark.slow
def test_no_vector_of_an_encoder_in_a_fit_of_tags(tmp_path):
    texts, kind = letters_to_staff()
    X = pd.DataFrame({"text": texts, "salary": staff()[0]["salary"][1:301].to_numpy()})
    fit = sp.fit("auto", X, np.c_[kind, np.where(np.isnan(kind), np.nan, np.arange(300) % 3 == 0)], encoder=letters)
    loaded = reloaded(fit, X, tmp_path / "model", encoder=letters)
    arrays, text = stored(tmp_path / "model")
    assert not rows_found(arrays, every_stage(loaded, X))
    assert "zebulon" not in text and not cells_found(arrays, [X[["salary"]].to_numpy()])


def test_the_ranges_of_a_number_beside_text_are_no_cells(tmp_path):
    texts, y = letters_to_staff()
    X = pd.DataFrame({"text": texts, "salary": staff()[0]["salary"][:300]})
    reloaded(sp.fit(sp.models.multinomial(), X, y), X, tmp_path / "model")
    assert not cells_found(stored(tmp_path / "model")[0], [X[["salary"]].to_numpy()])


def test_a_category_of_one_row_keeps_its_code_without_its_name(tmp_path):
    X, y = staff()
    X, y = X[["age", "manager"]][1:], y[1:]
    loaded = reloaded(sp.fit(sp.models.mixed(), X, y), X, tmp_path / "model")
    again = reloaded(loaded, X, tmp_path / "again")
    assert again.features(X)[0, 1] == 0
    assert "example.org" not in stored(tmp_path / "model")[1] + stored(tmp_path / "again")[1]


def test_a_class_that_is_one_row_is_not_saved(tmp_path):
    X, y = staff()
    fit = sp.fit(sp.models.gaussian("tied"), X[["salary", "age"]], y)
    with pytest.raises(ValueError, match=r"'executive'.*one or two rows"):
        fit.save(tmp_path / "model")
    tags = sp.fit(
        fit.model, X[["salary", "age"]], [label and [label, "staff"][: 1 + i % 2] for i, label in enumerate(y)]
    )
    with pytest.raises(ValueError, match="one or two rows"):
        tags.save(tmp_path / "model")
    assert not (tmp_path / "model").exists()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).params["mean"], fit.params["mean"])


@pytest.mark.parametrize(
    ("centre", "kept"),
    [
        (lambda x: x.mean(0), True),
        (lambda x: x[:2], False),
        (lambda x: x[jnp.argsort(x[:, 0])[:2]], False),
    ],
    ids=["mean", "first rows", "least rows"],
)
def test_a_prior_that_picks_rows_is_left_out(tmp_path, centre, kept):
    def program(x, y=None):
        mean = numpyro.sample("mean", dist.Normal(centre(x), 9.0).expand([2, 2]).to_event(2))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
            numpyro.sample("x", dist.Normal(mean[y], 1.0).to_event(1), obs=x)

    kind = np.arange(40) % 2
    X = np.random.default_rng(0).normal(size=(40, 2)) + 3 * kind[:, None]
    loaded = reloaded(sp.fit(program, X, kind), X, tmp_path / "model", model=program)
    assert (loaded.prior is not None) == kept
    assert not cells_found(stored(tmp_path / "model")[0], [X])


def test_an_old_fit_is_not_saved_again_in_silence(tmp_path):
    for name in ("format-1/auto-table", "format-2/auto-text", "format-2-forest/auto-table"):
        old = sp.load(FIXTURES / f"{name}.sslprob")
        for fit in (old, old.members[2]):
            with pytest.raises(ValueError, match="still holds rows"):
                fit.save(tmp_path / "model")
    assert not (tmp_path / "model").exists()
    with pytest.warns(sp.FitWarning, match="column 'colour' is saved with cells"):
        sp.load(FIXTURES / "format-2" / "mixed.sslprob").save(tmp_path / "model")
