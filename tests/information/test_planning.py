"""What a user reads from the information."""

import numpy as np
import pytest

import ssl_prob as sp
from tests import programs
from tests.information.test_fisher import BLOBS, ONE_COLUMN, reference


@pytest.fixture(scope="module")
def info():
    return reference(3.0)


def test_the_share_the_spectrum_and_the_gain(info):
    np.testing.assert_allclose(info.at_share(0.25), 0.25 * info.joint + 0.75 * info.marginal)
    np.testing.assert_allclose(info.spectrum, np.sort(np.linalg.eigvals(np.linalg.solve(info.joint, info.marginal))))
    assert info.gain_ratio(100, 1000) == pytest.approx(5.1993, abs=1e-4)


def test_standard_errors_are_on_each_sites_own_scale(info):
    errors = info.standard_errors(100, 1000)
    np.testing.assert_allclose(errors["labeled_only"], np.sqrt([0.25 / 100, 1 / 50, 1 / 50, 1 / 200]), rtol=1e-7)
    assert (errors["with_unlabeled"] < errors["labeled_only"]).all()
    assert len(errors.loc["mean"]) == 2


def test_what_unlabeled_rows_cannot_determine():
    # With equal means, x alone shows neither the share nor the difference of the means.
    info = sp.fisher(programs.two_gaussians, {"share": 0.5, "mean": np.zeros(2), "scale": 1.0}, ONE_COLUMN)
    np.testing.assert_allclose(np.abs(info.undetermined()), [[1, 0, 0, 0], [0, 1, 1, 0]], atol=1e-6)
    assert info.undetermined(with_labels=True).empty
    assert info.risk(0, 10**6) == np.inf


def test_a_singular_information_is_explained():
    x = BLOBS[0][:, [0, 1, 1]]
    info = sp.fisher(programs.logistic, {"w": np.array([0.3, -0.2, 0.1])}, x)
    assert "singular: 1 direction(s) in w[1], w[2]" in repr(info)
    assert info.risk(100) == pytest.approx(2 / 200)
    assert np.isinf(info.standard_errors(100, 0)["labeled_only"]).tolist() == [False, True, True]


def test_the_risk_grid_holds_the_risks(info):
    assert info.risk_grid([20, 100], [0, 1000]).loc[100, 1000] == info.risk(100, 1000)


@pytest.mark.slow
def test_compare_lists_what_each_fit_promises():
    x, _, y = BLOBS
    fits = {"diag": sp.fit(sp.models.gaussian("diag"), x, y), "logistic": sp.fit(sp.models.logistic(), x, y)}
    table = sp.compare(fits, x)
    assert table.loc["logistic", "equivalent_labels"] == 18 < table.loc["diag", "equivalent_labels"] <= 120
    assert table["parameters"].tolist() == [20, 12]
    bars = sp.plots.comparison(table).patches
    assert [bar.get_width() for bar in bars] == table["equivalent_labels"].tolist()


def test_the_plots_draw_the_planned_numbers(info):
    lines = sp.plots.risk_grid(info, [20, 100], [0, 1000]).lines
    assert lines[1].get_ydata().tolist() == [info.risk(20, 1000), info.risk(100, 1000)]
    assert [bar.get_height() for bar in sp.plots.spectrum(info).patches] == info.spectrum[::-1].tolist()


@pytest.mark.slow
def test_the_plots_draw_the_plans(info):
    line = sp.plots.labels_needed(info, 0.005, [0, 500]).lines[0]
    assert line.get_ydata().tolist() == [info.labels_needed(0.005, n) for n in (0, 500)]
    curve, best = sp.plots.cheapest_mix(info, 0.005, 1.0, 0.3).lines
    assert best.get_ydata()[0] == info.cheapest_mix(0.005, 1.0, 0.3)["cost"] <= 1.1 * min(curve.get_ydata())
