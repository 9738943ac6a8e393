"""What earlier releases wrote still opens. make_fixtures.py wrote these files."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ssl_prob as sp
from tests.labeling import read_csv, run

FIXTURES = Path(__file__).parents[1] / "fixtures"
MODELS = [path for version in (1, 2, "2-forest", 3) for path in sorted(FIXTURES.glob(f"format-{version}/*.sslprob"))]


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_saved_model_predicts_as_it_did(path):
    fit, expected = sp.load(path), json.loads(path.with_suffix(".json").read_text())
    assert fit.classes.tolist() == expected["classes"]
    np.testing.assert_allclose(fit.predict_proba(pd.DataFrame(expected["X"])), expected["probabilities"], atol=1e-9)


@pytest.mark.parametrize("folder", [FIXTURES / "format-1", FIXTURES / "format-2"], ids=lambda folder: folder.name)
def test_a_work_folder_goes_on(folder, tmp_path):
    out, table = Path(shutil.copytree(folder / "out", tmp_path / "out")), folder / "pets.csv"
    stored, printed = pd.read_csv(out / "predictions.csv"), run("predict", out, table).stdout
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(printed)), stored, atol=1e-9)

    given = pd.concat([read_csv(out / "labels.csv"), read_csv(out / "to_label.csv")])[["tag", "pet"]]
    random = sum(json.loads((out / "state.json").read_text())["ledger"]["asked"].values())
    result = run("advise", table, "--label", "pet", "--id", "tag", "--out", out, "--model", "gaussian", "--json")
    advice = json.loads(result.stdout)
    assert (advice["labeled"], advice["new_answers"], advice["accuracy"]["n_rows"]) == (20, 4, 12 + random)
    assert dict(read_csv(out / "labels.csv")[["tag", "pet"]].values) == dict(given.values)
