"""Files as people save them give the clean file's dataset, or a message that names the cause."""

import io
import json
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from ssl_prob.app.dataset.reading import read_dataset
from ssl_prob.app.options import Options
from ssl_prob.features.cells import guard, unguard
from ssl_prob.storage import tables
from ssl_prob.storage.footers import without_footer
from ssl_prob.storage.sheets import read_sheet

CLEAN = """id,size,mass,colour,kind
007,1.5,3750,red,cat
008,2.25,4100,blue,
009,,980,red,dog
010,4,12000,,
"""
TYPED = pd.read_csv(io.StringIO(CLEAN), dtype={"id": str})


def read(tmp_path, content, name="data.csv", label="kind", **options):
    path = tmp_path / name
    if callable(content):
        content(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_dataset(path, Options(label, **options))


def assert_clean(data):
    assert list(data.X.index) == ["007", "008", "009", "010"]
    assert data.labels == {"007": "cat", "009": "dog"}
    np.testing.assert_equal(data.X.iloc[:, :2].to_numpy(), [[1.5, 3750], [2.25, 4100], [np.nan, 980], [4, 12000]])
    assert data.X.iloc[:, 2].fillna("").tolist() == ["red", "blue", "red", ""]


SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAVED_AS = {
    "clean": CLEAN,
    "byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("3750", "3.750").replace("12000", "12.000"),
    "thousands commas": CLEAN.replace("3750", '"3,750"'),
    "thousands spaces": CLEAN.replace("12000", "12\u00a0000"),
    "title": "Pets, by kind\n\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("008", ",,,,\n  \n008") + "\n\n",
    "header case": CLEAN.replace("id,size,mass,colour,kind", "ID ,Size,Mass,Colour, KIND"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "no last cell": CLEAN.replace("blue,", "blue"),
    "gap marks": CLEAN.replace("009,", "009,NA").replace("12000,", "12000,?"),
    "NA for unlabeled": CLEAN.replace(",\n", ",NA\n"),
    "question marks for unlabeled": CLEAN.replace("blue,", "blue,?"),
    "value case": CLEAN.replace("980,red", "980,RED"),
    "units": CLEAN.replace("0,r", "0 g,r").replace("0,b", "0 g,b").replace("12000", "12000 g"),
    "totals": CLEAN + "Total,7.75,20830,,\n",
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_ways_to_save_a_csv(tmp_path, way):
    assert_clean(read(tmp_path, SAVED_AS[way]))


def workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["pets"]}).to_excel(book, sheet_name="notes")
        TYPED.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.xlsx", workbook), ("a.parquet", TYPED.to_parquet), ("a.JSONL", TYPED.to_json(orient="records", lines=True))],
)
def test_other_formats(tmp_path, name, content):
    assert_clean(read(tmp_path, content, name))


def test_another_encoding_is_named_by_the_user(tmp_path):
    content = CLEAN.replace("cat", "chaté").encode("cp1252")
    with pytest.raises(ValueError, match="--encoding"):
        read(tmp_path, content)
    assert read(tmp_path, content, encoding="cp1252").labels["007"] == "chaté"


def test_a_doubtful_comma_is_settled_by_the_user(tmp_path):
    content = "x;kind\n1,234;a\n5;b\n"
    with pytest.raises(ValueError, match="'1,234'.*--decimal"):
        read(tmp_path, content)
    assert read(tmp_path, content, decimal=",").X["x"].tolist() == [1.234, 5]
    assert read(tmp_path, content, decimal=".").X["x"].tolist() == [1234, 5]


@pytest.mark.parametrize(
    "style", ["%Y-%m-%dT%H:%M", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%d %B %Y", "%b %d, %Y"]
)
def test_dates_count_days(tmp_path, style):
    days = [18_263, 18_290, 18_322]  # 2 January, 29 January and 1 March 2020
    frame = pd.DataFrame({"day": pd.to_datetime(days, unit="D").strftime(style), "kind": "a"})
    assert read(tmp_path, frame.to_csv(index=False)).X["day"].tolist() == days


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "x,kind\n", "no rows"),
        ("a.csv", "x,class\n1,a\n", "no column 'kind'.*'x', 'class'"),
        ("a.csv", "x,x,kind\n1,2,a\n", "more than one column named 'x'"),
        ("a.csv", "x,kind\n1,a\n1,5,b\n", "row 3 has 3 cells"),
        ("a.csv", 'x,kind\n"1,a\n2,b\n', "row 2: a quotation mark"),
        ("a.csv", "x,kind\n01/02/2024,a\n", "'01/02/2024'.*day or the month"),
        ("a.csv", "kind\na\n", "no column to learn from"),
        ("a.csv", "x,kind\n" + "".join(f"1,{i / 7}\n" for i in range(101)), "101 classes.*limit is 100"),
        ("a.xlsx", CLEAN, "cannot be opened as a workbook"),
        ("a.parquet", CLEAN, "cannot be opened as Parquet"),
        ("a.jsonl", '{"kind": "a"}\n[1]\n', "row 2 is not one JSON object"),
        ("a.pdf", CLEAN, "Save it as one of"),
    ],
)
def test_unreadable_files(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content, name)


@pytest.mark.parametrize(("id_", "message"), [("007", "id '007' in rows 2, 3"), ("", "no id in row 3")])
def test_ids_must_tell_the_rows_apart(tmp_path, id_, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, CLEAN.replace("008", id_), id="id")


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS"])
def test_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(tables, limit, 3)
    with pytest.raises(ValueError, match="limit"):
        read(tmp_path, CLEAN)


def test_suspect_columns_are_pointed_out(tmp_path):
    rng = np.random.default_rng(0)
    kind = np.array(["a", "b"] * 10 + [""] * 20)
    frame = pd.DataFrame(
        {
            "x": [*map(str, rng.normal(size=39)), "about 3"],
            "code": [f"K{i * 7}" for i in range(40)],
            "line": range(40),
            "team": ["north", "south"] * 20,
            "checked by": np.where(kind == "", "", "me"),
            "day": pd.date_range("1970-01-01", periods=40, freq="2D"),
            "kind": kind,
        }
    )
    data = read(tmp_path, frame.to_csv(index=False))
    notes = "\n".join(data.notes)
    assert list(data.X) == ["x", "team", "day"] and data.X["day"].iloc[1] == 2
    for said in (
        "'about 3' in row 41",
        "'code' looks like an id",
        "'line' looks",
        "by' is filled",
    ):
        assert said in notes


def test_documents_are_found_or_named(tmp_path):
    lines = "\n".join(json.dumps({"body": f"one two three four w{i}", "tag": "x y", "kind": None}) for i in range(12))
    assert read(tmp_path, lines, "a.jsonl").X.attrs["text"] == ["body"]
    named = read(tmp_path, lines, "a.jsonl", text=["tag"])
    assert list(named.X) == named.X.attrs["text"] == ["tag"]


def test_formulas_are_guarded_and_come_back():
    assert [guard(cell) for cell in ("=1+1", "@x", "-x", "-1.5", "+1", "-")] == [
        "'=1+1",
        "'@x",
        "'-x",
        "-1.5",
        "+1",
        "-",
    ]
    rng = np.random.default_rng(0)
    for _ in range(500):
        cell = "".join(rng.choice(list("'=+-@ 1a"), rng.integers(5)))
        assert unguard(guard(cell)) == cell


@pytest.mark.parametrize(("old", "new", "row"), [("007", ",cm,g,,\n007", 2), ("009", "008", 4)])
def test_an_id_column_that_cannot_serve_is_reported_by_row(tmp_path, old, new, row):
    data = read(tmp_path, CLEAN.replace(old, new))
    assert data.layout.numbering and f"'id' is empty or repeats in row {row}," in data.notes[0]


TEXTS = pd.DataFrame({"text": [None if i in (0, 10, 11) else f"text {i}" for i in range(200)], "kind": None})
WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "a.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "a.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2),
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.json": lambda frame, path: frame.to_json(path, orient="records"),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
}


def read_file(tmp_path, content, name="a.csv", wanted=("kind", "id")):
    (tmp_path / name).write_bytes(content.encode())
    return tables.read_file(tmp_path / name, wanted)


@pytest.mark.parametrize("columns", [["text"], ["text", "kind"]])
@pytest.mark.parametrize("name", WRITERS)
def test_a_row_keeps_its_position_after_blank_rows(tmp_path, name, columns):
    WRITERS[name](TEXTS[columns], tmp_path / name)
    table = tables.read_file(tmp_path / name, ["text"])
    assert len(table.cells) == 197 and table.positions.index.equals(table.cells.index)
    assert TEXTS["text"].iloc[table.positions - 1].tolist() == table.cells["text"].tolist()
    assert "has the id 2" in tables.about_positions(table)[0]


@pytest.mark.parametrize(
    ("name", "content", "positions"),
    [
        ("a.csv", "x,kind\na,\n\n  \nb,\n,\nc,\n\n", [1, 2, 4]),
        ("a.csv", "x,kind\r\r\na,\r\r\n,\r\r\nc,\r\r\n", [1, 3]),
        ("a.csv", "x\na\n\nb\nc\n", [1, 3, 4]),
        ("a.csv", "x\r\r\na\r\r\nb\r\r\nc\r\r\n", [1, 2, 3]),
        ("a.jsonl", '{"x": "a"}\n\n{"x": "b"}\n{}\n{"x": "c"}\n', [1, 2, 4]),
    ],
)
def test_an_empty_line_counts_only_where_it_can_be_a_row(tmp_path, name, content, positions):
    table = read_file(tmp_path, content, name)
    assert table.positions.tolist() == positions and tables.about_positions(table)


def test_positions_without_blank_rows_need_no_note(tmp_path):
    assert tables.about_positions(read_file(tmp_path, "Pets\n\n" + CLEAN + ",,,,\n")) == []


def with_stray_quotes(columns, separator, first=10, last=50, labeled=True):
    """As a program writes it that joins cells and knows nothing of quoting."""
    rows = [
        {"id": str(i), "text": f"what was said on day {i}", "kind": ["cat", "dog", ""][i % 3] if labeled else ""}
        for i in range(100)
    ]
    rows[first]["text"] = '"' + rows[first]["text"]
    rows[last]["text"] += '"'
    return "".join(separator.join(cells) + "\n" for cells in [columns, *([row[c] for c in columns] for row in rows)])


@pytest.mark.parametrize("labeled", [True, False])
@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.csv", ";"), ("a.tsv", "\t")])
@pytest.mark.parametrize("columns", ["id text kind", "text kind", "kind text", "id kind text", "text"])
def test_rows_between_stray_quotation_marks_do_not_vanish(tmp_path, columns, name, separator, labeled):
    content = with_stray_quotes(columns.split(), separator, labeled=labeled)
    with pytest.raises(ValueError, match="line 12: a quotation mark .* to line 52"):
        read_file(tmp_path, content, name)
    said = "what was said on day 10"
    assert len(read_file(tmp_path, content.replace(f'"{said}', said), name).cells) == 100
    cells = read_file(tmp_path, content.replace(f'"{said}', f'"""{said}"'), name).cells
    assert cells["text"].iloc[10] == f'"{said}' and cells["text"].iloc[50].endswith('50"')


@pytest.mark.parametrize(
    ("columns", "separator", "labeled"),
    [("id text kind", ",", False), ("text kind", ",", True), ("text kind", "\t", False)],
)
def test_a_quotation_over_two_rows_is_found(tmp_path, columns, separator, labeled):
    with pytest.raises(ValueError, match="line 12: .* to line 13"):
        read_file(tmp_path, with_stray_quotes(columns.split(), separator, 10, 11, labeled))


def test_stray_quotation_marks_are_found_among_texts_with_line_breaks(tmp_path):
    content = with_stray_quotes(["id", "text", "kind"], ",")
    for day in (2, 3, 4):
        content = content.replace(f"what was said on day {day},", '"Dear Ann\nthanks",')
    with pytest.raises(ValueError, match="line 15: .* to line 55"):
        read_file(tmp_path, content)


LETTERS = [
    "Hi,\nwhere is my order?",
    "Roses are red,\nviolets are blue,\nsugar is sweet,\nand so are you,\nthey say.\n\nAnon",
    "See the table:\n" + "".join(f"{i},item {i},cat\n" for i in range(200, 240)) + "Thanks",
    "See the table:\n" + "".join(f"{i}\titem {i}\tcat\n" for i in range(200, 240)) + "Thanks",
    "Hello, we need\n" + "".join(f"item {i},{i}\n" for i in range(20)) + "Best, Ann",
    "\n".join(["the committee met and spoke of many a thing and"] * 12),
    "The committee met and spoke of many a thing\n\nwith all that was said\nin the meeting\non that day",
    "He wrote:\n\tsee you",
    "milk\neggs\nflour\nsugar\nsalt\ntea",
]


@pytest.mark.parametrize("letter", range(len(LETTERS)))
@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.tsv", "\t")])
@pytest.mark.parametrize("columns", ["id text kind", "text kind", "kind text", "text"])
def test_quoted_texts_with_line_breaks_are_read(tmp_path, columns, name, separator, letter):
    texts = [f"All that was said in the meeting on day {i}." for i in range(60)]
    texts[20] = LETTERS[letter]
    frame = pd.DataFrame({"id": range(60), "text": texts, "kind": ["cat", "dog", ""] * 20})[columns.split()]
    assert read_file(tmp_path, frame.to_csv(index=False, sep=separator), name).cells["text"].tolist() == texts


def merged_workbook(path, rows, *ranges):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in ranges:
        book.active.merge_cells(cells)
    book.save(path)
    return path


def test_a_merged_cell_belongs_to_each_of_its_rows(tmp_path):
    rows = [["Pets"], [], ["id", "size", None, "kind"], [1, 5, None, "cat"], [2], [], [3, 6], [4, 7], [5, 8]]
    rows += [["Weighed in May"]]
    path = merged_workbook(tmp_path / "a.xlsx", rows, "A1:D2", "B3:C3", "D4:D7", "B4:C5", "D8:D9", "A10:D12")
    assert tables.read_table(path, ["id", "kind"]).to_dict("list") == {
        "id": ["1", "2", "3", "4", "5", "Weighed in May"],
        "size": ["5", "5", "6", "7", "8", ""],
        "kind": ["cat", "cat", "cat", "", "", ""],
    }
    assert [entry.answer for entry in read_sheet(path, "id", "kind")][:5] == ["cat", "cat", "cat", "", ""]


@pytest.mark.parametrize("wanted", [["kind", "id"], ["width"]])
def test_a_header_of_two_rows_is_no_case(tmp_path, wanted):
    rows = [["id", "Petal", None, "Sepal", None, "kind"], [None, "width", "mm", "width", "hue"], [1, 2, 3, 4, 5, "a"]]
    path = merged_workbook(tmp_path / "a.xlsx", [*rows, [6, 7, 8, 9, 0]], "A1:A2", "B1:C1", "D1:E1", "F1:F2", "F3:F4")
    table = tables.read_file(path, wanted)
    assert list(table.cells) == ["id", "Petal width", "mm", "Sepal width", "hue", "kind"]
    assert table.cells["kind"].to_dict() == {3: "a", 4: "a"} and table.positions.tolist() == [1, 2]


def test_a_remark_merged_beside_the_table_takes_no_rows(tmp_path):
    rows = [["id", "kind", "Fill in the kinds"], [1, "cat"], [2, "dog"], [3]]
    cells = tables.read_table(merged_workbook(tmp_path / "a.xlsx", rows, "C1:C3"), ["id", "kind"])
    assert cells["kind"].tolist() == ["cat", "dog", ""]


def test_merged_cells_in_opendocument(tmp_path):
    def cell(text, more=""):
        return f'<table:table-cell office:value-type="string" {more}><text:p>{text}</text:p></table:table-cell>'

    gap = '<table:table-cell table:number-columns-repeated="2"/>'
    rows = [cell("id") + gap + cell("kind"), cell(1) + gap + cell("cat", 'table:number-rows-spanned="2"')]
    rows += [cell(2) + gap + "<table:covered-table-cell/>", cell(3)]
    body = '<table:table-row table:number-rows-repeated="2"><table:table-cell/></table:table-row>'
    body += "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    spaces = [f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text")]
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest/>")
        file.writestr(
            "content.xml",
            f"<office:document-content {' '.join(spaces)}><office:body><office:spreadsheet>"
            f'<table:table table:name="pets">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert tables.read_table(tmp_path / "a.ods", ["kind"])["kind"].to_dict() == {4: "cat", 5: "cat", 6: ""}


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_the_header_of_a_joined_file_is_no_case(tmp_path, mark):
    table = read_file(tmp_path, f"{mark}x,kind\n1,a\n{mark}x,kind\n2,b\n")
    cells, notes = without_footer(table.cells, "kind")
    assert cells["kind"].tolist() == ["a", "b"] and table.positions[cells.index].tolist() == [1, 3]
    assert notes == ["Row 3 repeats the header, so it is left out."]
