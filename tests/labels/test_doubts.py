"""Whatever is probably not one class gets a message, and real classes get none."""

import json
import re
import shlex
import string

import pandas as pd
import pytest

import ssl_prob as sp
from ssl_prob.app.dataset.label_column import read_label_column
from ssl_prob.app.options import Options
from ssl_prob.labels.reading import read_labels
from tests.labeling import Job

HOURS = [1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 40]


def notes_on(labels, missing_label=(), declared=(), column="label"):
    notes = []
    cells = pd.Series([*map(str, labels)] * 5 + [""] * 20, name=column)
    read_label_column(cells, Options(missing_label=missing_label, classes=declared), notes)
    return notes


def refusal_of(labels, **options):
    with pytest.raises(ValueError, match="add --numeric") as refusal:
        notes_on(labels, **options)
    return str(refusal.value)


def read(labels, **options):
    return read_labels([*labels] * 5 + [None] * 20, 5 * len(labels) + 20, **options)


@pytest.mark.parametrize(
    "labels",
    [
        *(["cat", "dog", mark] for mark in ("None", "-", "-1", "Unknown", "N/A", "not_labeled", "(blank)", "TBD", "—")),
        [0, 1, 2, -1],
        [0.0, 1.0, 2.0, -1.0],
        [1, 2, 3, 999],
    ],
)
def test_a_placeholder_beside_blanks(labels):
    mark = labels[-1]
    with pytest.raises(ValueError, match=re.escape(f"--missing-label={shlex.quote(str(mark))}")):
        notes_on(labels)
    assert notes_on(labels, missing_label=[str(mark)]) == notes_on(labels, declared=[str(mark)]) == []
    with pytest.raises(ValueError, match="missing_label="):
        read(labels)
    assert len(read(labels, missing_label=mark).classes) + 1 == len(read(labels, classes=labels).classes) == len(labels)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["earn", "grain;corn"], "several classes"),
        (["a", "b", "a, b"], "several classes"),
        (["a", "c", "a|b"], "several classes"),
        (["a", "b", "a/b"], "several classes"),
        (["a", "b", "a and b"], "several classes"),
        (["grain", "earn", "corn,grain", "grain,wheat"], "several classes"),
        (['["a"]', '["a", "b"]'], "several classes"),
        (["['a']", "['a' 'b']"], "several classes"),
        (HOURS, "quantities"),
        (range(35, 46), "quantities"),
        ([f"{hours} h" for hours in HOURS], "quantities"),
        (["0.5", "1", "1.5", "2", "3", "4", "6", "7.5"], "quantities"),
        (["0,3", "1,7", "2,2", "9,1"], "quantities"),
    ],
)
def test_labels_that_are_not_one_class(labels, cause):
    [note] = [refusal_of(labels)] if cause == "quantities" else notes_on(labels)
    assert cause in note and notes_on(labels, declared=shlex.split(note.rpartition("--class=")[2][:-1])) == []
    refused = pytest.raises(ValueError, match="quantities.*numeric=True")
    with refused if cause == "quantities" else pytest.warns(sp.FitWarning, match=cause):
        read(labels)
    assert len(read(labels, classes=list(labels)).classes) == len(labels)


@pytest.mark.parametrize(
    "labels",
    [
        range(10),
        range(1, 6),
        range(1, 101),
        range(3, 10),
        range(-2, 3),
        [-1, 1],
        ["-1", "+1"],
        ["-", "+"],
        ["0", "0.5", "1"],
        [200, 404, 500],
        [f"{code:03}" for code in range(10, 200, 17)],
        [f"{grade}{group}" for grade in range(1, 4) for group in "abcd"],
        ["World", "Sci/Tech", "R&D", "Food and drink", "C", "C++"],
        ["billing", "billing/refund", "billing/invoice", "billing/tax", "login"],
        ["Yes", "Yes, surely", "Yes, maybe", "No"],
        ["Black, Hispanic", "Black, other", "White, Hispanic", "White, other"],
        ["(0, 10]", "(10, 20]", "[20, 30)"],
        ["other", "no", "neutral"],
    ],
)
def test_real_classes_get_no_message(labels):
    assert notes_on(labels) == [] and len(read(labels).classes) == len(labels)


def test_the_name_of_the_column_tells_quantities_from_codes():
    assert "quantities" in refusal_of(range(11), column="Hours worked")
    assert notes_on(range(11), column="age_group") == notes_on(range(1, 6), column="days") == []


def test_free_text():
    with pytest.warns(sp.FitWarning, match="Nearly every label is different"):
        read_labels(list(string.ascii_lowercase), 26)


@pytest.mark.slow
def test_a_placeholder_is_refused_until_it_is_decided_once(tmp_path):
    job = Job(tmp_path)
    job.table.loc[12:20, "pet"] = "Unknown"
    assert "'Unknown' may be a class" in job.run().stderr and not job.out.exists()
    job.advise(4, "--missing-label=Unknown")
    advice = job.advise()
    assert advice["labeled"] == 12 and "Unknown" not in json.dumps(advice)
    with pytest.raises(ValueError, match="missing_label='Unknown'"):
        sp.fit(sp.models.gaussian(), job.table[["size", "mass"]], job.table["pet"])
