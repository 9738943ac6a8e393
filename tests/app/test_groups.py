"""`--group`: the command, the report and the page give the loop's figures for each group."""

import numpy as np
import pandas as pd
import pytest

from tests.labeling import Job


def monthly(root, **options):
    """Dogs are 10% of January and February, and 90% of March."""
    job = Job(root, rows=600, apart=5.0, **options)
    is_dog = np.arange(600) % 2 == 1
    late = np.where(is_dog, np.arange(600) // 2 % 10 < 9, np.arange(600) // 2 % 10 < 1)
    month = np.where(late, 3, 1 + np.arange(600) // 20 % 2)
    job.table["seen"] = [f"{13 + i % 15}/{m:02}/2024" for i, m in enumerate(month)]
    return job, pd.crosstab(month, is_dog)


def test_the_command_counts_by_month_and_remembers_it(tmp_path):
    job, truth = monthly(tmp_path, labeled=0)
    advice = job.advise(150, "--group", "seen", "--class", "cat", "--class", "dog", "--positive", "dog")
    assert advice["goal"] == "count" and [group["drawn"] for group in advice["groups"]["groups"]] == [0, 0, 0]
    job.answered().to_csv(job.sheet, index=False)
    groups = job.advise(4)["groups"]["groups"]
    assert [(group["name"], group["rows"]) for group in groups] == [
        ("2024-01", 150),
        ("2024-02", 150),
        ("2024-03", 300),
    ]
    for group, n_dogs in zip(groups, truth[True], strict=True):
        low, high = group["classes"]["dog"]["count"]["interval"]
        assert low <= n_dogs <= high and high - low < 0.15 * group["rows"] and group["drawn"] > 30
    first, level, rise = (group["classes"]["dog"]["change"] for group in groups)
    assert (
        first is None
        and level["interval"][0] < 0 < level["interval"][1]
        and 0.6 < rise["interval"][0] < 0.8 < rise["interval"][1]
    )
    for text in (" ".join(job.run().stdout.split()), (job.out / "report.html").read_text(encoding="utf-8")):
        assert "1 clear change between neighbouring groups" in text and "From 2024-02 to 2024-03" in text
    assert job.advise(4, "--group", "")["groups"] is None


@pytest.mark.parametrize(
    "column, message", [("pet", "names the column of labels"), ("place", "no column"), ("size", "600 groups")]
)
def test_a_column_that_makes_no_groups_is_refused(tmp_path, column, message):
    result = monthly(tmp_path)[0].run("--group", column)
    assert result.exit_code and message in " ".join(result.output.split())


def test_a_groups_name_stays_text_and_an_ignored_column_is_followed(tmp_path):
    job = Job(tmp_path, labeled=60)
    job.table["site"] = np.where(np.arange(120) % 3, "<script>", "")
    names = [
        g["name"]
        for g in job.advise(4, "--group", "site", "--ignore", "site", "--first-labels", "random")["groups"]["groups"]
    ]
    assert names == ["<script>", "(blank)"] and "<script>" not in (job.out / "report.html").read_text(encoding="utf-8")
    job.table["site"] = np.where(np.arange(120) % 3, "a", "b")
    assert [group["name"] for group in job.advise(4)["groups"]["groups"]] == ["a", "b"]


def test_among_many_groups_chance_is_not_called_a_change(tmp_path):
    job = Job(tmp_path, rows=2000, labeled=600, apart=0.0)
    job.table["site"] = np.argsort(np.random.default_rng(0).permutation(1000)).repeat(2) % 40
    groups = job.advise(0, "--group", "site", "--first-labels", "random")["groups"]["groups"]
    assert len(groups) == 40 and "No clear change" in job.run("--next", 0).stdout
