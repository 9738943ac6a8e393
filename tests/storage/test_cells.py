"""A column is read exactly, or a message names it and the cause; and prediction reads as fitting did."""

import json
import re
from datetime import date
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from ssl_prob.app import predict
from ssl_prob.features.lists import unlisted
from ssl_prob.features.matrix import learn_features
from ssl_prob.storage.sheets import read_sheet
from ssl_prob.storage.tables import read_table
from tests.storage.test_tables import CLEAN, TYPED, assert_clean, read

nan = np.nan
PLAIN = [str(n) for n in range(301, 341, 3)]


def column(cells, separator=";"):
    return pd.DataFrame({"x": cells, "z": 1, "kind": ""}).to_csv(index=False, sep=separator)


def days(*ymd):
    return (date(*ymd) - date(1970, 1, 1)).days


def said(notes, pattern):
    return any(re.search(pattern, note) for note in notes)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["3.65-", "1.5", "2-"], [-3.65, 1.5, -2]),
        (["3.65-", "1.5-"], [-3.65, -1.5]),
        (["(3.65)", "1.5", "(1,200.00)"], [-3.65, 1.5, -1200]),
        (["-$1.50", "$-2", "($3)", "$(4)", "$5", "6"], [-1.5, -2, -3, -4, 5, 6]),
        (["USD 12.5", "USD -3", "4 USD"], [12.5, -3, 4]),
        (["−1,5 €", "–2 €", "1.234,50 €-"], [-1.5, -2, -1234.5]),
        (["₹1,200.5", "₹3"], [1200.5, 3]),
        (["1’234.5", "2"], [1234.5, 2]),
        (["80 m²", "45 m²"], [80, 45]),
        (["5.733", "2.42", "370"], [5.733, 2.42, 370]),
        (["5.733", "2,4", "370"], [5733, 2.4, 370]),
        (["9999-12-31", "1500-01-01", "2024.03.05"], [days(9999, 12, 31), days(1500, 1, 1), days(2024, 3, 5)]),
    ],
)
def test_exact_values(tmp_path, cells, values):
    data = read(tmp_path, column(cells))
    assert data.X["x"].tolist() == values and not data.notes


@pytest.mark.parametrize(
    "odd", ["5.7k", "$5.7M", "24%", "10²", "1½", "<5", "12.-", "-(3)", "3 cm", "2024-01-05", "3.65 CR"]
)
def test_a_value_that_cannot_be_read_is_named(tmp_path, odd):
    among_many = read(tmp_path, column([odd, *PLAIN]))
    np.testing.assert_equal(among_many.X["x"].tolist(), [nan, *map(float, PLAIN)])
    assert said(among_many.notes, f"'x' holds numbers.*{re.escape(odd)}' in row 2")
    among_few = read(tmp_path, column([odd, "369", "0.57", "12"]))
    assert said(among_few.notes, f"'x' is not read as numbers.*{re.escape(odd)}")


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        ([f"{n}k" for n in PLAIN] + PLAIN, "not read as numbers.*'301'.* beside '301k'"),
        ([f"SEK {n}.5" for n in PLAIN], "not read as numbers.*'SEK 301.5'"),
        ([f"{h}:{m}" for h in range(10, 20) for m in (10, 20, 30)], "not read as numbers.*'10:10'"),
        ([f"{n}%" for n in PLAIN], "in units of '%'"),
        (["39 mm", "40"], "with and without 'mm'"),
        ([f"{a} {b}" for a in ("red", "big", "old") for b in ("fox", "hen", "cow", "owl")], "add --text 'x'"),
        ([str(year) for year in range(1990, 2010)], "from 1990 to 2009"),
        ([f"[{n}, 1{', 2' * (n == '304')}]" for n in PLAIN], r"different lengths \(2, 3 numbers in rows 2, 3\)"),
    ],
)
def test_only_ids_are_called_ids(tmp_path, cells, note):
    notes = read(tmp_path, column(cells)).notes
    assert said(notes, f"'x' .*({note})") and not said(notes, "an id")


@pytest.mark.parametrize("cells", [["<10", "10-19", "20+"], ["1. Single", "2. Married"], ["1st", "2nd", "crew"]])
def test_bands_and_ranks_are_categories_with_no_remark(tmp_path, cells):
    data = read(tmp_path, column(cells))
    assert data.X["x"].tolist() == cells and not data.notes


def test_consecutive_dates_are_kept(tmp_path):
    data = read(tmp_path, column(pd.date_range("1970-01-01", periods=20).strftime("%Y-%m-%d")))
    assert data.X["x"].tolist() == list(range(20))


def test_a_doubtful_point(tmp_path):
    cells = ["5.733", "2.429", "370"]
    with pytest.raises(ValueError, match="'x' holds '5.733'.*--decimal"):
        read(tmp_path, column(cells))
    assert read(tmp_path, column(cells), decimal=",").X["x"].tolist() == [5733, 2429, 370]
    with_tabs = read(tmp_path, column(cells, "\t"))
    assert with_tabs.X["x"].tolist() == [5.733, 2.429, 370] and said(with_tabs.notes, "'5.733'.*--decimal")


def test_a_number_stored_as_one_has_no_decimal_mark(tmp_path):
    frame = pd.DataFrame({"x": [8.125, 2.0], "written": ["1,5", "8.125"], "kind": "a"})
    data = read(tmp_path, lambda path: frame.to_excel(path, index=False), "a.xlsx", decimal=",")
    assert data.X.to_numpy().tolist() == [[8.125, 1.5], [2, 8125]]


def test_years_of_two_digits(tmp_path):
    data = read(tmp_path, column(["12/31/58", "01/02/03", "5-Mar-61"]))
    assert data.X["x"].tolist() == [days(1958, 12, 31), days(2003, 1, 2), days(1961, 3, 5)]
    assert said(data.notes, "'x' has years of two digits")


@pytest.fixture
def read_again(tmp_path, monkeypatch):
    """The matrix and the warnings of `ssl-prob predict`, after training on one file."""

    def again(training, later, name="new.csv"):
        features, given = learn_features(read(tmp_path, training).X), []

        def predicted(rows):
            given.append(rows.value)
            return [0] * len(rows.value)

        fit = SimpleNamespace(features=features, classes=None, predict=predicted)
        fit.predict_interval = lambda rows: np.zeros((len(rows.value), 2))
        monkeypatch.setattr("ssl_prob.api.load.load_with_id_column", lambda *_: (fit, None))
        (tmp_path / name).write_text(later, encoding="utf-8")
        notes = predict.predict_file(predict.Request(tmp_path / "model", tmp_path / name), print)[1]
        return features(given[0]), notes

    return again


@pytest.mark.parametrize(
    ("training", "later", "values", "note"),
    [
        (["1,5", "1.200"], ["8.500"], [8500], None),
        (["1.5", "1,200"], ["8.500", "8,500"], [8.5, 8500], None),
        (["1,5", "1.200"], ["8.500", "3.25"], [8.5, 3.25], "'x' has '.' as its decimal mark, unlike at fitting"),
        (["31.12.2023"], ["05.03.2024"], [days(2024, 3, 5)], None),
        (["12/31/2023"], ["05/03/2024"], [days(2024, 5, 3)], None),
        (["12/31/2023"], ["05/03/2024", "13/03/2024"], [days(2024, 3, 5), days(2024, 3, 13)], "day first, unlike"),
        (["2023-12-31"], ["45000"], [nan], "'x' holds dates, so '45000'"),
        (["0.57"], ["24%"], [nan], "no unit, so '24%'"),
        (["24%"], ["0.57", "3%", "0"], [nan, 3, 0], "in '%', so '0.57'"),
        (["5 kg"], ["500 g"], [nan], "in 'kg', so '500 g'"),
        (["$5"], ["7"], [7], None),
        (["no", "yes"], ["YES", "true", "NA"], [1, nan, nan], "'x' holds categories .* so 'true' in row 3 is"),
    ],
)
def test_predict_reads_as_training_did(read_again, training, later, values, note):
    x, notes = read_again(column(training), column(later))
    np.testing.assert_equal(x[:, 0], values)
    assert said(notes, note) if note else not notes


def test_predict_takes_stored_numbers_as_they_are(read_again):
    assert read_again(column(["1,5"]), '{"X": 8.125, "z": 1}', "new.jsonl")[0].tolist() == [[8.125, 1]]


def test_predict_reads_lists(read_again):
    training = column(["[1, 2]", "[3, 4]"])
    np.testing.assert_equal(read_again(training, column(["[5. 6.]", ""]))[0], [[1, 5, 6], [1, nan, nan]])
    with pytest.raises(ValueError, match="'x' held lists of 2 numbers.*row 2 holds a list of 3"):
        read_again(training, column(["[5, 6, 7]"]))


RECORDS = [
    {"v": [0.5, 1e-7], "a": {"b": {"c": 1}}, "kind": ["billing"]},
    {"v": [2.0, None], "a": {"b": {"c": 2}}, "kind": []},
    {"v": None, "a": {"b": {"c": 3}}, "kind": ["it's late", "billing"]},
]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", "\n".join(map(json.dumps, RECORDS))),
        ("a.jsonl", json.dumps(RECORDS)),
        ("a.json", json.dumps(RECORDS, indent=2)),
        ("a.parquet", lambda path: parquet.write_table(pa.Table.from_pylist(RECORDS), path)),
    ],
    ids=["lines", "array", "indented", "parquet"],
)
def test_nested_records(tmp_path, name, content):
    data = read(tmp_path, content, name, classes=["it's late;billing"])
    assert list(data.X) == ["a.b.c", "v[0]", "v[1]"] and data.labels == {"1": "billing", "3": "it's late;billing"}
    np.testing.assert_equal(data.X.to_numpy(), [[1, 0.5, 1e-7], [2, 2, nan], [3, nan, nan]])
    assert data.content["v"].iloc[0] == "[0.5, 1e-07]"  # as work folders have stored it


@pytest.mark.parametrize("index", [pd.Index([3, 8, 9, 20]), pd.Index([3, 8, 9, 20], name="line")])
def test_a_stored_index_is_no_feature(tmp_path, index):
    data = read(tmp_path, TYPED.set_axis(index).to_parquet, "a.parquet")
    assert list(data.X) == ["size", "mass", "colour"] and said(data.notes, "index of a pandas frame")


@pytest.mark.parametrize(
    ("cells", "labels"),
    [(["['a' 'b']", "['a']", "[]"], ["a;b", "a"]), (["[0, 5]", "[5, 9]", ""], ["[0, 5]", "[5, 9]"])],
)
def test_lists_written_as_text(cells, labels):
    assert unlisted(pd.Series(cells)).tolist() == [*labels, ""]


def test_a_stored_index_may_be_the_id(tmp_path):
    assert_clean(read(tmp_path, TYPED.set_index("id").to_parquet, "a.parquet"))


def test_a_struct_that_is_asked_for_stays_whole(tmp_path):
    parquet.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "a.parquet")
    assert read_table(tmp_path / "a.parquet", ["a.b"])["a.b"].iloc[0] == "{'c': 1}"


def test_a_timestamp_out_of_range(tmp_path):
    table = pa.table({"when": pa.array([2**55], pa.timestamp("ms")), "kind": ["a"]})
    with pytest.raises(ValueError, match="column 'when'.*years 1 to 9999"):
        read(tmp_path, lambda path: parquet.write_table(table, path), "a.parquet")


def test_hidden_and_twin_worksheets(tmp_path):
    def book(path):
        with pd.ExcelWriter(path) as writer:
            for name, rows in (("old", TYPED[:2]), ("May", TYPED), ("June", TYPED[2:])):
                rows.to_excel(writer, sheet_name=name, index=False)
            writer.sheets["old"].sheet_state, writer.book.active = "hidden", 1

    data = read(tmp_path, book, "a.xlsx")
    assert_clean(data)
    assert said(data.notes, "Only the worksheet 'May' is read, not 'old', 'June'")
    with pytest.raises(ValueError, match="answers in worksheets 'May'.*'June'"):
        read_sheet(tmp_path / "a.xlsx", "id", "kind")


def test_a_bibliography_is_named(tmp_path):
    with pytest.raises(ValueError, match="RIS"):
        read(tmp_path, "TY  - JOUR\nTI  - Cats\nER  - \n", "a.csv", classes=["in", "out"])


@pytest.mark.parametrize(
    "footer",
    [
        "Total,7.75,20830,,\nAverage,2.58,5207.5,,",
        "Mean:,2.58,5207.5,,#DIV/0!\nMax,4,12000,,\nSource: the vet,,,,",
        ",,,,2",
        "Labeled so far,,,,2",
        ",7.75,20830,,4",
    ],
)
def test_footers_are_left_out(tmp_path, footer):
    data = read(tmp_path, CLEAN + footer)
    assert_clean(data)
    assert said(data.notes, "Row 6 .* left out")


@pytest.mark.parametrize(
    "row", ["Max,4,900,red,dog", "Mean,4,900,red,dog", "011,,,,", "Average,,,,", "011,4,900,red,7"]
)
def test_a_last_case_is_no_footer(tmp_path, row):
    assert len(read(tmp_path, CLEAN + row).X) == 5


@pytest.mark.parametrize(("row", "note"), [("Subtotal,3.75,7850,,", "totals"), (CLEAN.split()[0], "the header")])
def test_inner_rows_that_are_no_cases_are_named(tmp_path, row, note):
    assert said(read(tmp_path, CLEAN.replace("009", f"{row}\n009")).notes, f"Row 4 .*{note}")
