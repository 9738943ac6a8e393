"""Who answered, disagreements between people, and the sheet of doubtful labels, with no model in between."""

import shutil

import pytest

from tests.labeling import Project, history_in, read_csv


@pytest.fixture
def pets(tmp_path):
    """The file labels 00000 cat and 00001 dog."""
    project = Project(tmp_path)
    project.round(["00003", "00004", "00005"])
    return project


def sign(pets, name, *answers):
    """One person's own copy of the sheet."""
    copy = shutil.copy(pets.sheet, pets.out / f"to_label.{name.lower()}.csv")
    pets.fill(*answers, sheet=copy, **{"Answered by": name})


def said(pets, id_):
    return [(answer.by, *answer.label.values()) for answer in pets.history.answers[id_].values()]


def test_names_come_from_a_column_or_else_from_the_option(pets):
    pets.fill("cat", "dog", "", annotator=["Ann", "", "Ann"])
    pets.round(by="Bo")
    assert list(read_csv(pets.labels)["answered by"]) == ["", "", "Ann", "Bo"] and not pets.notes
    before = pets.history.events
    pets.round(by="Cy")
    assert pets.history.events == before and not pets.notes


def test_the_inputs_own_column_names_no_one(tmp_path):
    pets = Project(tmp_path)
    pets.write(read_csv(pets.path).assign(by="post"))
    pets.round(["00003"])
    pets.fill("cat")
    pets.round()
    assert said(pets, "00003") == [("", "cat")] and list(read_csv(pets.labels)) == [
        "tag",
        "pet",
        "source",
        "row version",
    ]


def test_disagreements_are_kept_and_the_commonest_answer_is_used(pets):
    sign(pets, "Ann", "cat", "cat", "cat")
    sign(pets, "Bo", "cat", "dog", "dog")
    sign(pets, "Cy", "", "", "dog")
    assert pets.round() == pets.round() == {"00003": "cat", "00004": "cat", "00005": "dog"}
    assert list(pets.history.disagreements()) == ["00004", "00005"]
    assert said(pets, "00005") == [("Ann", "cat"), ("Bo", "dog"), ("Cy", "dog")]
    assert list(read_csv(pets.labels)["answered by"])[2:] == ["Ann, Bo", "Ann", "Bo, Cy"]


def test_sheets_that_are_read_twice_count_once(pets):
    sign(pets, "Ann", "cat", "cta", "")
    sign(pets, "Bo", "dog", "", "")
    sign(pets, "Cy", "dog", "", "")
    with pytest.raises(ValueError, match="1 row needs"):
        pets.round()
    pets.fill("cat", "cat", "", sheet=pets.out / "to_label.ann.csv")
    assert pets.round() == {"00003": "dog", "00004": "cat"} and len(said(pets, "00003")) == 3


def test_a_person_may_differ_from_the_file_but_not_from_themselves(pets):
    pets.sheet.write_text("tag,pet,by\n0,dog,Ann\n3,cat,Ann\n3,dog,ann\n4,cat,\n4,dog,\n")
    with pytest.raises(ValueError, match=r"2 rows need.*\n.*row 4: id 3 .*\n.*row 6: id 4 .*'answered by'"):
        pets.round()
    history = history_in(pets.out)
    assert history.spelled("00000") == "cat" and list(history.disagreements()) == ["00000"]


def test_a_second_look_corrects_confirms_or_leaves(pets):
    pets.fill("cat", "cat", "cat")
    pets.round(doubt=["00003", "00004", "00005", "00001"])
    assert list(read_csv(pets.second_look))[:5] == ["tag", "pet", "label so far", "model suggests", "why it is doubted"]
    pets.fill("Dog ", "cat", "", "?", sheet=pets.second_look)
    assert pets.round() == pets.recorded() == {"00003": "dog", "00004": "cat", "00005": "cat"}
    assert [pets.history.is_settled(f"0000{i}") for i in (3, 4, 5, 1)] == [True, True, False, True]
    assert not pets.notes and not pets.second_look.exists() and not pets.history.disagreements()


def test_the_sheets_may_come_back_with_their_headers_in_capitals(pets):
    pets.fill("cat", "cat", "cat")
    pets.round(doubt=["00003", "00004"], by="Ann")
    pets.fill("dog", "", sheet=pets.second_look)
    for sheet in (pets.second_look, pets.labels):
        read_csv(sheet).rename(columns=str.upper).to_csv(sheet, index=False)
    assert pets.round() == {"00003": "dog", "00004": "cat", "00005": "cat"} and not pets.notes


def test_a_second_look_settles_a_disagreement_which_is_still_kept(pets):
    sign(pets, "Ann", "cat", "", "")
    sign(pets, "Bo", "dog", "", "")
    pets.round(doubt=["00003"])
    pets.fill("dog", sheet=pets.second_look)
    assert pets.round(by="Cy") == {"00003": "dog"} and pets.history.is_settled("00003")
    pets.sheet.write_text("tag,pet,by\n3,cat,Di\n3,cat,Ed\n")
    assert pets.round() == {"00003": "dog"} and len(said(pets, "00003")) == 5


@pytest.mark.parametrize("lost", [[], ["labels.csv"], ["log.sqlite"]])
def test_a_label_of_the_file_is_corrected_without_writing_the_file(pets, lost):
    pets.round(doubt=["00000"])
    pets.fill("dog", sheet=pets.second_look)
    before = pets.path.read_bytes()
    pets.round()
    for name in lost:
        (pets.out / name).unlink()
    assert pets.round() == {"00000": "dog"} and pets.path.read_bytes() == before
    assert read_csv(pets.labels).values[0, :3].tolist() == ["00000", "dog", "second look"]
    read_csv(pets.labels).assign(pet=["", "dog"]).to_csv(pets.labels, index=False)
    assert pets.round() == {} and pets.history.spelled("00000") == "cat"


def test_the_file_may_follow_a_correction_but_not_contradict_it(pets):
    pets.round(doubt=["00000"], classes=["fox"])
    pets.fill("dog", sheet=pets.second_look)
    pets.round()
    pets.write(read_csv(pets.path).replace({"cat": "fox"}))
    with pytest.raises(ValueError, match="is labeled 'fox', but labels.csv has 'dog'"):
        pets.round()
    pets.write(read_csv(pets.path).replace({"fox": "dog"}))
    assert pets.round() == {} and pets.history.spelled("00000") == "dog"


def test_a_doubted_label_may_be_corrected_in_the_file_instead(pets):
    pets.round(doubt=["00000"])
    pets.write(read_csv(pets.path).assign(pet=["dog", "dog", "cat"] + [""] * 5))
    assert pets.round() == {} and pets.history.spelled("00000") == "dog"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("3,dgo,cat", "'dgo' is not one of the classes"),
        ("99,dog,cat", "matches no single row"),
        ("7,dog,", "has no label to check"),
        ("3,dog,cat\n3,cat,cat", "row 3: id 3 is answered 'cat', but second_look.csv, row 2 has 'dog'"),
        ("3,,dog", "'dog' is in column 'label so far'"),
    ],
)
def test_a_faulty_second_look_is_reported_and_left(pets, lines, message):
    pets.fill("cat", "", "")
    pets.round(doubt=["00003"])
    pets.second_look.write_text(content := f"tag,pet,label so far\n{lines}\n")
    with pytest.raises(ValueError, match=message):
        pets.round()
    assert pets.second_look.read_text() == content


def test_two_corrections_of_one_row_must_agree(pets):
    pets.fill("cat", "", "")
    pets.round(doubt=["00003"])
    pets.fill("cat", sheet=pets.second_look)
    read_csv(pets.labels).assign(pet=["cat", "dog", "dog"]).to_csv(pets.labels, index=False)
    with pytest.raises(ValueError, match="is answered 'cat', but labels.csv has 'dog'"):
        pets.round()


def test_a_copy_of_the_second_look_is_mentioned_only_if_filled(pets):
    pets.round(doubt=["00000"])
    copy = shutil.copy(pets.second_look, pets.out / "second_look (1).csv")
    pets.round()
    assert not pets.notes
    pets.fill("dog", sheet=copy)
    assert pets.round() == {} and "save it as second_look.csv" in pets.notes


def test_a_second_look_saved_during_a_run(pets):
    pets.round(doubt=["00000"])
    with pytest.raises(ValueError, match="second_look.csv was saved during this run"):
        pets.round(meanwhile=lambda: pets.fill("dog", sheet=pets.second_look))
    assert pets.round() == {"00000": "dog"}
