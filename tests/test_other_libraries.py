"""The package leaves the rest of the process as it found it."""

import csv
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from scipy.sparse import csr_array

from ssl_prob.errors import FitWarning, collected_warnings, ignoring_warning, warn
from ssl_prob.inference.start import _clusters
from ssl_prob.runtime import threads
from ssl_prob.storage.tables import read_table


def test_a_long_cell_is_read_and_the_limit_of_csv_stays(tmp_path):
    limit = csv.field_size_limit()
    (tmp_path / "long.csv").write_text(f"text,label\n{'a' * 200_000},yes\n")
    assert len(read_table(tmp_path / "long.csv", ["label"])["text"].iloc[0]) == 200_000
    assert csv.field_size_limit() == limit < 200_000


def test_threads_collect_only_their_own_warnings():
    all_inside = threading.Barrier(3, timeout=60)

    def collect(message):
        with collected_warnings() as messages:
            all_inside.wait()
            warn(message)
            all_inside.wait()
        return messages

    with ThreadPoolExecutor(2) as pool:
        collected = pool.map(collect, ["first", "second"])
        all_inside.wait()
        with pytest.warns(FitWarning, match="of the main thread"):
            warn("of the main thread")
        all_inside.wait()
        assert list(collected) == [["first"], ["second"]]


def test_warnings_are_collected_from_the_threads_that_the_package_starts(monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: 2)
    with collected_warnings() as messages, ignoring_warning("No row"):
        threads.together([lambda: warn("No row is labeled."), lambda: warn("It did not converge.")], "Jobs")
    assert messages == ["It did not converge."]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_fewer_distinct_rows_than_clusters_need_no_filter_of_warnings(form):
    points = np.tile([[0.0, 1.0], [1.0, 0.0]], (5, 1))
    found = _clusters(form(points), 4, np.random.default_rng(0))
    assert found.tolist() in ([0, 1] * 5, [1, 0] * 5)


def test_a_limit_on_the_cores_is_kept(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)
    monkeypatch.setattr(threads, "usable_cores", threads.usable_cores.__wrapped__)
    assert threads.together([threading.get_ident] * 3, "Jobs") == [threading.get_ident()] * 3
