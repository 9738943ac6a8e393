"""Random sequences of acts by several people, through the loop, the sheets and the page, against a plain model."""

import random
from collections import Counter

import pandas as pd
import pytest

import ssl_prob as sp
from ssl_prob.app import opening
from ssl_prob.app.options import Options
from ssl_prob.app.sheets.exchange import hand_out
from ssl_prob.labels.evidence import likelihoods_of
from ssl_prob.labels.types import CLASS
from tests.labeling import Job, history_in, read_csv
from tests.serving import opened

PEOPLE, CLASSES = ["Ann", "Bo", "Cy"], ["cat", "dog", "fox"]


class Rules:
    """A list of acts. Each person's last answer counts, and then the majority; a second look overrules both."""

    def __init__(self):
        self.acts = []

    def add(self, row, by, label, look=False, on_page=False):
        self.acts.append({"row": row, "by": by, "label": label, "look": look, "on_page": on_page})

    def undo(self, by):
        own = [i for i, act in enumerate(self.acts) if act["by"] == by]
        if own and self.acts[own[-1]]["on_page"]:
            del self.acts[own[-1]]

    def answers(self, row):
        found = []
        for act in self.acts:
            if act["row"] == row and act["label"]:
                found.append(act)
            elif act["row"] == row and act["look"]:  # a labeled row was skipped after all
                found = []
        return found

    def label(self, row):
        answers = self.answers(row)
        looks = [act["label"] for act in answers if act["look"]]
        votes = Counter(looks[-1:] or {act["by"]: act["label"] for act in answers}.values())
        return {name for name, n in votes.items() if n == max(votes.values())}

    def labels(self):
        return {row: self.label(row) for row in {act["row"] for act in self.acts} if self.label(row)}

    def skipped(self):
        return {act["row"] for act in self.acts if not act["label"]} - self.labels().keys()


def edited(whole, rng):
    """Rows leave, come back and change places."""
    return whole.sample(rng.randint(len(whole) - 3, len(whole)), random_state=rng.randrange(99))


def check_folder(job, rules):
    history = history_in(job.out)
    assert {row: set(likelihoods_of(label[CLASS])) for row, label in history.labels.items()} == rules.labels()
    assert set(history.skips) - history.labels.keys() == rules.skipped()


@pytest.mark.parametrize("seed", range(5))
def test_the_loop_follows_the_rules(tmp_path, seed):
    rng, rules, whole = random.Random(seed), Rules(), Job(tmp_path, labeled=0, rows=10).table
    table = whole
    loop = sp.Loop(table[["size", "mass"]], None, classes=CLASSES, ids=table["tag"])
    for _ in range(80):
        position, by, what = rng.randrange(len(table)), rng.choice(PEOPLE), rng.random()
        row = table["tag"].iloc[position]
        if what < 0.6:
            loop.tell(position, label := rng.choice(CLASSES), by=by)
            rules.add(row, by, label)
        elif what < 0.7 and not rules.label(row):
            loop.skip(position)
            rules.add(row, "", None)
        elif what < 0.85:
            loop.tell(position, None, by=by)
            rules.acts = [act for act in rules.acts if (act["row"], act["by"]) != (row, by)]
        else:
            loop.save(tmp_path / "loop.json")
            table = edited(whole, rng)
            loop = sp.Loop.load(tmp_path / "loop.json", table[["size", "mass"]], ids=table["tag"])
        assert [set() if y is None else set(likelihoods_of(y)) for y in loop.y] == list(map(rules.label, table["tag"]))


def at_the_page(job, rules, by, rng):
    with opened(job, killed=rng.random() < 0.5, by=by, classes=CLASSES) as page:
        for _ in range(rng.randint(1, 6)):
            state, what = page.state, rng.random()
            row = (
                state["row"]
                if state["row"] and what < 0.5
                else page.get("row", id=rng.choice(list(job.table["tag"]))).json
            )
            label = rng.choice([*CLASSES, *CLASSES, None])
            if what < 0.7:
                body = {"names": [label]} if label else {"skip": True}
                for _ in range(rng.randint(1, 2)):  # a request may arrive twice
                    assert page.post("answer", row, **body).status_code == 200
                rules.add(row["id"], by, label, look=bool(rules.label(row["id"])), on_page=True)
            elif what < 0.9 and state["last"]:
                page.post("undo", state["last"])
                rules.undo(by)
            else:
                page.parts.saver.save()
            shown = page.get("row", id=row["id"]).json["said"]
            assert set(shown["names"]) <= rules.label(row["id"]) and shown["whole"] == bool(rules.label(row["id"]))


def with_sheets(job, rules, rng):
    lines = []
    for by in rng.sample(PEOPLE, 2):
        for row in rng.sample(list(job.table["tag"]), 3):
            label = rng.choice([*CLASSES, None])
            if by in [act["by"] for act in rules.answers(row)] or (
                not label and (rules.label(row) or row in rules.skipped())
            ):
                continue  # to contradict yourself on a sheet is refused
            lines.append({"tag": row, "pet": label or "?", "by": by})
            rules.add(row, by, label)
    job.out.mkdir(exist_ok=True)
    pd.DataFrame(lines, columns=["tag", "pet", "by"]).to_csv(job.sheet, index=False)
    for killed in (rng.random() < 0.5, False):  # killed before the sheet is put away
        with opening.opened(opening.Job(job.path, job.out, Options()), print) as (log, work):
            if not killed:
                hand_out(log, work.data, [], [], work.sheets)
                break
    assert (
        all(label in rules.label(row) for row, label in job.labels().items())
        and job.labels().keys() == rules.labels().keys()
    )


def in_labels_csv(job, rules, rng):
    with opening.opened(opening.Job(job.path, job.out, Options()), print):
        table = read_csv(job.out / "labels.csv")
    for i in rng.sample(
        list(table.index[table["tag"].isin(job.table["tag"])]), min(1, table["tag"].isin(job.table["tag"]).sum())
    ):
        label = rng.choice([name for name in CLASSES if name != table["pet"][i]])
        table.loc[i, "pet"] = label
        rules.add(table["tag"][i], "", label, look=True)
    table.to_csv(job.out / "labels.csv", index=False)
    with opening.opened(opening.Job(job.path, job.out, Options()), print):
        pass


@pytest.mark.parametrize("seed", range(6))
def test_the_sheets_and_the_page_follow_the_rules(tmp_path, seed):
    rng, rules, job = random.Random(seed), Rules(), Job(tmp_path, labeled=0, rows=14)
    whole = job.table
    at_the_page(job, rules, "Ann", rng)
    for _ in range(16):
        what = rng.random()
        if what < 0.5:
            at_the_page(job, rules, rng.choice(PEOPLE), rng)
        elif what < 0.75:
            with_sheets(job, rules, rng)
        elif what < 0.85:
            in_labels_csv(job, rules, rng)
        else:
            job.table = edited(whole, rng)
            job.table.to_csv(job.path, index=False)
        check_folder(job, rules)
