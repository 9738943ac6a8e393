"""The command's goals: that it says what `sp.Loop` says, in words that lead with the user's question."""

import numpy as np
import pytest

import ssl_prob as sp
from tests.labeling import Job, history_in, read_csv


def words(job, n=4):
    """What the terminal and the report say of the last round."""
    page = (job.out / "report.html").read_text(encoding="utf-8").replace("&#39;", "'")
    return [" ".join(text.split()) for text in (job.run("--next", n).stdout, page)]


def by_class(advice, key):
    return np.array([[c[key]["estimate"], *c[key]["interval"]] for c in advice["classes"]])


def rare_dogs(root, first, rows=500, every=20, apart=5.0):
    job, rare = Job(root, rows=rows, model="logistic"), np.arange(rows) % every == 0
    job.table["size"] = np.random.default_rng(1).normal(size=rows) + apart * rare
    job.truth = dict(zip(job.truth, np.where(rare, "dog", "cat").tolist(), strict=True))
    job.table["pet"] = job.table["tag"].map(job.truth).where(job.table.index.isin(first), "")
    return job


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--goal", "find"], "Add --positive CLASS"),
        (["--goal", "find", "--positive", "dgo"], "--positive 'dgo' is not one of the classes ('cat', 'dog')"),
        (["--goal", "find", "--positive", "dog", "--recall", "95"], "such as 0.95, not 95"),
        (["--goal", "find", "--positive", "dog", "--recall", "nan"], "such as 0.95, not nan"),
        (["--recall", "0.9"], "Add --goal find"),
    ],
)
def test_options_that_do_not_fit_change_nothing(tmp_path, options, message):
    job = Job(tmp_path)
    result = job.run(*options)
    assert result.exit_code == 1 and message in result.stderr and not job.out.exists()


def test_the_folder_remembers_the_goal(tmp_path):
    job = Job(tmp_path, labeled=0)

    def aim(*options):
        advice = job.advise(4, *options)
        return advice["goal"], advice["positive"], advice["target_recall"], advice["first_labels"]["origin"]

    assert aim() == ("classify", None, None, None)
    given = aim("--goal", "find", "--positive", "dog", "--recall", "0.8", "--first-labels", "chosen")
    assert given == aim() == aim("--goal", "find") == ("find", "dog", 0.8, "chosen")
    assert aim("--goal", "count") == ("count", None, None, "chosen")


@pytest.mark.slow
@pytest.mark.parametrize("goal", ["classify", "count", "find"])
def test_the_command_is_the_loop(tmp_path, goal):
    job, positive = Job(tmp_path, apart=2.0), "dog" if goal == "find" else None
    X, options = job.table[["size", "mass"]], ["--positive", positive] if positive else []
    loop = sp.Loop(X, job.table["pet"], model=sp.models.gaussian(), goal=goal, positive=positive)
    for _ in range(3):
        advice, status = job.advise(12, "--goal", goal, "--first-labels", "chosen", *options), loop.status()
        np.testing.assert_allclose(by_class(advice, "count"), status.counts, atol=1e-3)
        assert advice["stopping"]["reason"] == status.reason
        assert advice["batch"]["ids"] == list(job.table["tag"][rows := loop.ask(12)])
        job.answer()
        loop.tell(rows, [job.truth[id_] for id_ in advice["batch"]["ids"]])
    if goal == "classify":
        np.testing.assert_allclose(by_class(advice, "precision"), status.precision)
        np.testing.assert_allclose(by_class(advice, "recall"), status.recall)


@pytest.mark.slow
def test_labels_of_unknown_origin_cannot_justify_stopping(tmp_path):
    job = Job(tmp_path, labeled=200, rows=1_000, apart=8.0)
    unknown = job.advise()
    assert (unknown["recommendation"], unknown["assumes_random"], unknown["accept"]["rows"]) == ("go on", True, 0)
    assert all("assume that the 200 labels in your file were drawn at random" in text for text in words(job))
    predictions = read_csv(job.out / "predictions.csv")
    assert list(predictions["your_label"]) == list(job.table["pet"])
    assert list(predictions["safe_to_accept"]) == [""] * 200 + ["cannot vouch yet"] * 800

    chosen = job.advise(4, "--first-labels", "chosen")
    assert (chosen["recommendation"], chosen["assumes_random"], chosen["accuracy"]) == ("go on", False, None)

    random = job.advise(4, "--first-labels", "random")
    assert (random["recommendation"], random["assumes_random"]) == ("stop", False)
    assert random["accuracy"] == unknown["accuracy"] and not any("assum" in text for text in words(job))
    safe = read_csv(job.out / "predictions.csv").query("safe_to_accept == 'yes'")
    assert len(safe) == random["accept"]["rows"] > 700 and (safe["prediction"] == safe["tag"].map(job.truth)).all()


@pytest.mark.slow
def test_labels_that_the_file_gains_later_are_not_random(tmp_path):
    job = Job(tmp_path)
    batch = job.advise(6, "--first-labels", "random")["batch"]
    job.answer()
    job.advise(0)
    job.table["pet"] = job.table["tag"].map(job.truth).where(job.table.index < 60, "")
    advice = job.advise(0)
    assert advice["drawn"] == 12 + sum(batch["drawn"]) and "not taken to be random" in " ".join(advice["warnings"])


@pytest.mark.slow
def test_a_count_from_hand_picked_labels(tmp_path):
    job = rare_dogs(tmp_path, [*range(0, 50, 5), *range(1, 5), *range(6, 10), 11, 12], every=5, apart=3.0)
    assert "Cannot tell yet" in job.run("--goal", "count", "--next", 100).stdout
    job.answer()
    advice = job.advise()
    estimate, low, high = by_class(advice, "count")[1]
    assert low <= 100 <= high < 150 and not advice["assumes_random"] and advice["classes"][1]["count"]["worth"] > 100
    for text in words(job):
        assert f"About {estimate:.0f} are 'dog'" in text and f"{estimate:.0f} ({low:.0f} to {high:.0f})" in text
        assert "assumes that someone picked the 20 labels" in text and "How good is" not in text


@pytest.mark.slow
def test_a_search_stops_once_its_class_is_found(tmp_path):
    job = rare_dogs(tmp_path, [0, 1, 2, 3, 20])
    advice = job.advise(100, "--goal", "find", "--positive", "Dog", "--recall", "0.8")
    assert advice["search"]["found"] == 2 and all("2 so far" in text for text in words(job, 100))
    while advice["recommendation"] == "go on":
        job.answer()
        advice = job.advise(100)
    assert advice["search"]["found"] == 25 and advice["search"]["recall"]["interval"][0] >= 0.8 and advice["unlabeled"]
    assert all("25, at least" in text and "Stop here" in text and "% right" not in text for text in words(job, 100))


@pytest.mark.slow
def test_a_rare_class_leads_the_answer(tmp_path):
    job = rare_dogs(tmp_path, range(200), apart=2.5)
    advice = job.advise(4, "--first-labels", "random")
    _, low, high = by_class(advice, "recall")[1]
    assert (advice["rare"], advice["recommendation"]) == ("dog", "go on")
    assert all(f"It finds {low:.0%} to {high:.0%} of the 'dog' rows" in text for text in words(job))


@pytest.mark.slow
def test_a_wrong_label_is_doubted_until_it_has_had_a_second_look(tmp_path):
    job, sheet = Job(tmp_path, labeled=60, apart=6.0), tmp_path / "out" / "second_look.csv"
    job.table.loc[[4, 7], "pet"] = "dog", "cat"
    advice = job.advise()
    assert {row["id"]: row["suggested"] for row in advice["doubtful"]} == {"00104": "cat", "00107": "dog"}
    assert "second_look.csv" in advice["files"] and all("'dog' but looks like 'cat'" in text for text in words(job))
    read_csv(sheet).assign(pet="cat").to_csv(sheet, index=False)  # one is corrected, and the other insisted on
    advice = job.advise()
    assert (advice["corrected"], advice["new_answers"], advice["doubtful"], sheet.exists()) == (1, 0, [], False)
    assert [entry["labeled"] for entry in advice["classes"]] == [31, 29]
    assert list(read_csv(job.out / "predictions.csv")["your_label"][[4, 7]]) == ["cat", "cat"]


def test_a_disagreement_is_shown_as_text(tmp_path):
    job = Job(tmp_path, labeled=0)
    [id_] = job.advise(1, "--class", "cat", "--class", "dog")["batch"]["ids"]
    job.sheet.write_text(f"tag,pet,answered by\n{id_},cat,\n{id_},dog,<b>=Bo\n")
    [row] = job.advise(4, "--by", "Ann")["disagreements"]
    assert (row["id"], row["label"], [vote["by"] for vote in row["answers"]]) == (id_, "cat", ["Ann", "<b>=Bo"])
    terminal, page = words(job)
    assert "Ann said 'cat', <b>=Bo said 'dog'" in terminal and "&lt;b&gt;=Bo said 'dog'" in page
    assert list(read_csv(job.out / "second_look.csv")["tag"]) == [id_]


@pytest.mark.slow
def test_draws_are_stored_and_survive_changes_to_the_file(tmp_path):
    job = Job(tmp_path, classes=("0", "1"))
    ids = job.advise(20, "--goal", "count")["batch"]["ids"]
    history = history_in(job.out)
    [(batch, _)] = history.rounds
    assert [draw.row for draw in batch.draws] == ids and all(0 < draw.q < 0.2 for draw in batch.draws)

    (job.out / ".last_round").unlink()  # so that the loop itself is asked twice
    assert job.advise(20)["batch"]["ids"] == ids and history_in(job.out).events == history.events
    job.answer()
    counts = by_class(job.advise(0), "count")
    job.table = job.table[::-1]
    np.testing.assert_allclose(by_class(job.advise(0), "count"), counts, rtol=0.05)
    advice = job.advise(4, "--class", "other")  # the classes are text from here on
    assert (advice["drawn"], advice["labeled"]) == (20, 32)
    np.testing.assert_allclose(by_class(advice, "count")[:2, 0], counts[:, 0], rtol=0.05)


def test_a_folder_goes_on_with_none_of_its_rows_or_classes(tmp_path):
    job = Job(tmp_path, labeled=1)
    job.advise()
    job.table.loc[0, "pet"] = "7"
    assert [entry["name"] for entry in job.advise()["classes"]] == ["7"]
    job.table.loc[0, "pet"] = ""
    assert job.advise()["classes"] == []
    job.table["tag"] = "x" + job.table["tag"]
    assert all(id_.startswith("x") for id_ in job.advise()["batch"]["ids"])
