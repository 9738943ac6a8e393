"""The exports of annotation tools give the labels that the annotators meant, or a message with a way on."""

import json

import pandas as pd
import pytest

from ssl_prob.storage.annotations import read_annotations
from ssl_prob.storage.tables import read_file


def read(tmp_path, records, label, name="a.jsonl", **options):
    path = tmp_path / name
    if name.endswith(".jsonl"):
        path.write_text("\n".join(map(json.dumps, records)))
    elif name.endswith(".csv"):
        pd.DataFrame(records).to_csv(path, index=False)
    else:
        pd.DataFrame(records).to_parquet(path)
    return read_annotations(read_file(path, [label]), label, **options)


def verdicts(*pairs, key="label"):
    return [{"text": f"text {i}", key: label, "answer": answer} for i, (label, answer) in enumerate(pairs)]


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_a_rejected_label_is_never_true(tmp_path, name):
    records = verdicts(("cat", "accept"), ("cat", "reject"), ("dog", "Accept"), ("dog", "ignore"), ("dog", None))
    table = read(tmp_path, records, "label", name)
    assert table.cells["label"].tolist() == ["cat", "", "dog", "", ""]
    assert list(table.cells) == ["text", "label"]
    assert "2 accepted, 1 rejected and read as unlabeled, and 2 ignored" in table.notes[0]


def test_one_question_makes_two_classes(tmp_path):
    records = verdicts(("spam", "accept"), ("spam", "reject"), ("spam", "ignore"), (None, "reject"))
    assert read(tmp_path, records, "label").cells["label"].tolist() == ["spam", "not spam", "", ""]
    assert read(tmp_path, records, "answer").cells["answer"].tolist() == ["accept", "reject", "", "reject"]


def test_an_answer_about_one_tag_leaves_the_others_unknown(tmp_path):
    records = verdicts(("corn", "accept"), ("corn", "reject"), ("oil", "ignore"))
    assert read(tmp_path, records, "label", tags=True).cells["label"].tolist() == ["['corn', '?oil']", "['?oil']", ""]


def test_prodigys_choices_hold_only_if_accepted(tmp_path):
    records = verdicts((["a"], "accept"), (["b"], "reject"), ([], "ignore"), ([], "accept"), key="accept")
    records = [
        {**record, "_task_hash": i, "_timestamp": i, "options": [{"id": "a"}]} for i, record in enumerate(records)
    ]
    cells = read(tmp_path, records, "accept", tags=True, named=["_task_hash"]).cells
    assert cells["accept"].tolist() == ["['a']", "", "", "[]"]
    assert list(cells) == ["text", "accept", "_task_hash"]


@pytest.mark.parametrize(
    ("records", "label"),
    [
        (verdicts(("right", "Paris"), ("wrong", "Rome"), ("right", "accept")), "label"),
        (verdicts(("paid", "accept"), ("late", "reject"), key="outcome"), "outcome"),
        (verdicts(("[a]", None), ("{b}", None)), "label"),
        ([{"label": "a", "label.source": "me"}, {"label": None}], "label"),
        ([{"text": "a"}], "label"),
    ],
)
def test_other_tables_stay_as_they_are(tmp_path, records, label):
    table = read(tmp_path, records, label)
    assert table.cells.equals(read_file(tmp_path / "a.jsonl", [label]).cells) and not table.notes


def annotation(*choices, question="topic", **more):
    result = {"from_name": question, "to_name": "text", "type": "choices", "value": {"choices": list(choices)}}
    return {"result": [result] if choices else [], "was_cancelled": False, "ground_truth": False, **more}


def tasks(*annotations):
    return [
        {"id": i, "annotations": given, "data": {"text": f"text {i}"}, "total_annotations": len(given), "drafts": None}
        for i, given in enumerate(annotations)
    ]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize("tags", [False, True])
def test_label_studios_annotations(tmp_path, tags, name):
    records = tasks(
        [annotation("a")],
        [],
        [annotation("a", was_cancelled=True)],
        [annotation("a"), annotation("b"), annotation("b")],
        [annotation("a", ground_truth=True), annotation("b"), annotation("b")],
        [annotation("a"), annotation("b")],
        [annotation("b", "a")],
        [annotation()],
    )
    table = read(tmp_path, records, "annotations", name, tags=tags)
    assert table.cells["annotations"].tolist() == [
        "['a']",
        "",
        "",
        "['b']",
        "['a']",
        "",
        "['a', 'b']",
        "[]" if tags else "",
    ]
    assert list(table.cells) == ["id", "annotations", "data.text"] and "split on row 6" in table.notes[0]


@pytest.mark.parametrize(("name", "both"), [("a.jsonl", {"choices": ["a", "b"]}), ("a.csv", '{"choices": ["a", "b"]}')])
def test_label_studios_short_exports(tmp_path, name, both):
    records = [{"text": "x", "topic": topic, "annotation_id": 1, "lead_time": 2.5} for topic in ("a", both, None)]
    cells = read(tmp_path, records, "topic", name).cells
    assert cells.to_dict("list") == {"text": ["x"] * 3, "topic": ["a", "['a', 'b']", ""]}


SPAN = {"result": [{"from_name": "topic", "value": {"start": 0, "end": 4, "choices": ["a"]}}]}


@pytest.mark.parametrize(
    ("records", "label", "message"),
    [
        (verdicts(("a", "accept"), ("a", "reject"), ("a", "rejet")), "label", "row 3 has 'rejet'"),
        (tasks([annotation("a")], [annotation("b", question="mood")]), "annotations", "'mood', 'topic'.*JSON-MIN"),
        (tasks([SPAN]), "annotations", "row 1 holds no choice for the whole task"),
        ([{"label": "a"}, {"label": [{"start": 0, "labels": ["PER"]}]}], "label", "row 2 is a record"),
        ([{"label": [[0, 4, "PER"]]}], "label", "row 1 is a record"),
    ],
)
def test_labels_of_unknown_meaning_are_refused(tmp_path, records, label, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, records, label)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_label_inside_a_record_is_named_by_its_field(tmp_path, name):
    records = [{"text": "x", "label": {"name": "cat"}}, {"text": "y", "label": None}]
    with pytest.raises(ValueError, match="row 1 is a record.*--label 'label.name'"):
        read(tmp_path, records, "label", name)
    assert read(tmp_path, records, "label.name", name).cells["label.name"].tolist() == ["cat", ""]
