"""A model that the command fitted on a file predicts that file alike when pandas has read it."""

import numpy as np
import pandas as pd
import pytest

import ssl_prob as sp
from tests.labeling import run

N = 60
KIND = np.arange(N) % 2


def trained(folder, columns, model="auto", separator=","):
    """The file, the saved model, and the command's probabilities."""
    labels = [("no", "yes")[kind] if i < 30 else "" for i, kind in enumerate(KIND)]
    table = pd.DataFrame({"id": [f"K-{i}" for i in range(N)], **columns, "label": labels})
    table.to_csv(path := folder / "rows.csv", index=False, sep=separator)
    result = run("advise", path, "--label", "label", "--out", folder / "out", "--model", model, "--next", 0)
    assert result.exit_code == 0, result.output
    stored = pd.read_csv(folder / "out" / "predictions.csv")[["p_no", "p_yes"]].to_numpy()
    return path, sp.load(folder / "out" / "model.sslprob"), stored


def awkward_columns():
    rng = np.random.default_rng(0)

    def numbers():
        return rng.integers(1, 9, N) + 3 * KIND

    def among(*cells):
        return [cells[i % len(cells)] for i in numbers()]

    return {
        "joined": [f"2024-{month:02}-15" for month in numbers()],
        " Left at": [f"{2 * day + 5}.03.2023" for day in numbers()],
        "salary": [f"${1111.5 * number:,.2f}" for number in numbers()],
        "length": [f"{number} mm" for number in numbers()],
        "share": [f"{number}%" for number in numbers()],
        "age": ["?" if i % 7 == 0 else str(number) for i, number in enumerate(numbers())],
        "member": among("yes", "Yes", "no", " NO"),
        "paid": among("TRUE", "FALSE", ""),
        "branch": among("007", "010", "x1", "007"),
        "cover": among("None", "basic", "full", "", "?"),
        "children": among("1", "2", "None"),
        "vector": [f"[{number}, {number % 3}.5]" for number in numbers()],
    }


@pytest.mark.parametrize("model", ["auto", pytest.param("mixed", marks=pytest.mark.slow)])
def test_every_kind_of_column(tmp_path, model):
    path, fit, stored = trained(tmp_path, awkward_columns(), model)
    for options in ({}, {"dtype": str, "keep_default_na": False}, {"parse_dates": ["joined"]}):
        np.testing.assert_allclose(fit.predict_proba(pd.read_csv(path, **options)), stored, atol=1e-8)

    # Without the rows of x1, pandas takes the other codes for numbers.
    cells = pd.read_csv(path, dtype=str, keep_default_na=False)
    kept = (cells["branch"] != "x1").to_numpy()
    cells[kept].to_csv(path, index=False)
    frame = pd.read_csv(path).set_axis(["same"] * kept.sum())
    assert frame["branch"].dtype.kind == "i"
    np.testing.assert_allclose(fit.predict_proba(frame), stored[kept], atol=1e-8)

    with pytest.warns(sp.FitWarning, match="'soon' in row 0 is read as a gap"):
        fit.predict(frame[:1].assign(joined="soon"))


def test_columns_beside_text(tmp_path):
    words = ("the parcel came late and wet", "please send my invoice again today")
    texts = [f"{words[kind]} ref{i}" for i, kind in enumerate(KIND)]
    path, fit, stored = trained(tmp_path, {"message": texts, **awkward_columns()})
    np.testing.assert_allclose(fit.predict_proba(pd.read_csv(path)), stored, atol=1e-8)


def test_thousands_points_that_pandas_has_lost_are_refused(tmp_path):
    columns = {
        "price": [f"{2 + 3 * kind}.{i % 8 * 125:03}" for i, kind in enumerate(KIND)],
        "mass": [f"{i % 9},5" for i in range(N)],
    }
    path, fit, stored = trained(tmp_path, columns, separator=";")
    with pytest.raises(ValueError, match=r"'price' held whole numbers.*dtype=str"):
        fit.predict(pd.read_csv(path, sep=";"))
    for options in ({"dtype": str}, {"decimal": ",", "thousands": "."}):
        np.testing.assert_allclose(fit.predict_proba(pd.read_csv(path, sep=";", **options)), stored, atol=1e-8)
