"""The exports of annotation tools, Prodigy and Label Studio, as plain labels."""

import ast
import json
import re
from collections import Counter
from collections.abc import Collection
from typing import Any

import pandas as pd

from ssl_prob.errors import routine
from ssl_prob.features.cells import fold, listed, spell
from ssl_prob.storage.tables import Table, find_column

ACCEPT, REJECT, IGNORE = "accept", "reject", "ignore"

_RECORD = re.compile(r"""(\[\s*)?\{\s*['"][^'"]*['"]\s*:|\[\s*\[""")  # an object, or a list of objects or of lists
# What the tools write of the annotating. It says nothing of a case, or gives its label away.
_PRODIGY = re.compile(
    r"answer|accept|options|spans|tokens|score|priority|flagged|versions|sessions|config\..*|meta\.(score|pattern)"
    r"|_(input_hash|task_hash|view_id|session_id|annotator_id|timestamp)"
)
_LABEL_STUDIO = re.compile(
    r"annotations|completions|predictions|drafts|annotator|annotation_id|lead_time|agreement|project|inner_id"
    r"|file_upload|(created|updated|last_comment_updated)_(at|by)|(total|cancelled)_(annotations|predictions)"
    r"|(unresolved_)?comment_(count|authors)"
)


def read_annotations(table: Table, label: str, *, tags: bool = False, named: Collection[str] = ()) -> Table:
    """The table with plain labels in the column `label`, and without an annotation tool's own columns.

    Any other table comes back as it is, and labels that are records of an unknown kind are refused. With `tags` the
    labels are lists, in which `?name` is a tag that is not known. The columns that the user has `named` stay.
    """
    table = _with_nested_choices(table, label)
    column = find_column(table.cells, label)
    if column is None:
        return table
    cells = table.cells
    notes: list[str] = []
    own: re.Pattern[str] | None
    if _is_from_prodigy(cells, column):
        own = _PRODIGY
        labels = _from_prodigy(cells, column, tags, notes)
    elif _has_results(cells[column]) or (column == "annotations" and "total_annotations" in cells):
        own = _LABEL_STUDIO
        # Nobody has annotated such a task, which is not to say that it has no tag.
        labels = cells[column].replace("[]", "")
    else:
        own = _LABEL_STUDIO if {"annotation_id", "lead_time"} <= set(cells) else None
        labels = cells[column]
    labels = _from_records(labels, tags, notes)
    kept = {column, *(find_column(cells, name) for name in named)}
    left_out = [name for name in cells if own and own.fullmatch(name) and name not in kept]
    if left_out:
        notes.append(routine(f"The annotation tool's own columns are left out: {listed(left_out)}."))
    return table._replace(cells=cells.assign(**{column: labels}).drop(columns=left_out), notes=table.notes + notes)


def _with_nested_choices(table: Table, label: str) -> Table:
    """A label that was an object has become columns `label.key`. Only Label Studio's `choices` has a known meaning."""
    cells = table.cells
    column = find_column(cells, label) or label
    keys = [name for name in cells if name.lower().startswith(f"{column.lower()}.")]
    plain = cells.get(column, pd.Series("", cells.index, dtype=object))
    nested = (cells[keys] != "").any(axis=1)
    if table.separator or not nested.any() or (nested & (plain != "")).any():
        return table
    if [key[len(column) :] for key in keys] != [".choices"]:
        raise ValueError(
            f"The label in row {nested.idxmax()} is a record, with the fields {listed(keys)}. Name the one that holds "
            f"the class, such as --label {keys[0]!r}, or write the classes into a column of their own."
        )
    labels = plain.mask(nested, cells[keys[0]])
    return table._replace(cells=cells.assign(**{column: labels}).drop(columns=keys))


def _is_from_prodigy(cells: pd.DataFrame, column: str) -> bool:
    if "answer" not in cells:
        return False
    answers = cells["answer"][cells["answer"] != ""]
    are_verdicts = answers.str.lower().isin([ACCEPT, REJECT, IGNORE]).mean() > 0.5
    has_question = fold(column) in ("label", "accept") or (column == "answer" and "label" in cells)
    return bool(are_verdicts) and (has_question or "_task_hash" in cells)


def _from_prodigy(cells: pd.DataFrame, column: str, tags: bool, notes: list[str]) -> pd.Series:
    """Prodigy's `label` and `accept` hold only if the `answer` accepts them."""
    labels = cells[column]
    answers = cells["answer"].str.lower()
    odd = answers.index[~answers.isin([ACCEPT, REJECT, IGNORE, ""])]
    if len(odd):
        raise ValueError(
            f"Column 'answer' says whether each label holds, but row {odd[0]} has {cells['answer'][odd[0]][:60]!r}. "
            f"Write {ACCEPT}, {REJECT} or {IGNORE} there, or rename the column if it means something else."
        )
    if column == "answer":
        return labels.mask(answers == IGNORE, "")
    if fold(column) not in ("label", "accept"):
        return labels
    asked = sorted(set(labels) - {""})
    yes_or_no = fold(column) == "label" and not any(name.startswith(("[", "{")) for name in asked)
    accepted = labels
    rejected = pd.Series("", labels.index)
    meaning = "unlabeled"
    if yes_or_no and tags:
        unknown = {name: [f"?{other}" for other in asked if other != name] for name in asked}
        accepted = labels.map({name: str([name, *others]) for name, others in unknown.items()})
        rejected = labels.map({name: str(others) for name, others in unknown.items()})
        meaning = "lacking that tag"
    elif yes_or_no and len(asked) == 1:
        rejected = labels.map({asked[0]: f"not {asked[0]}"})
        meaning = f"the class {f'not {asked[0]}'!r}"
    given = answers[labels != ""]
    notes.append(
        f"Column 'answer' says whether each label holds, as in Prodigy: {(given == ACCEPT).sum():,} accepted, "
        f"{(given == REJECT).sum():,} rejected and read as {meaning}, and {given.isin([IGNORE, '']).sum():,} ignored "
        "or unanswered and read as unlabeled. If that column means something else, rename it."
    )
    return accepted.where(answers == ACCEPT, rejected.where(answers == REJECT)).fillna("").astype(object)


def _has_results(labels: pd.Series) -> bool:
    return any(_are_annotations(_decoded(cell)) for cell in labels.unique() if _RECORD.match(cell))


def _from_records(labels: pd.Series, tags: bool, notes: list[str]) -> pd.Series:
    records = {row: _decoded(cell) for row, cell in labels.items() if _RECORD.match(cell)}
    labels = labels.copy()
    questions: set[str] = set()
    tied = []
    for row, record in records.items():
        where = f"The label in row {row}"
        if isinstance(record, dict) and list(record) == ["choices"] and isinstance(record["choices"], list):
            labels[row] = str(record["choices"])
        elif _are_annotations(record):
            votes = Counter(_choices(annotation, questions, where) for annotation in _deciding(record, tags))
            leaders = [choices for choices, count in votes.items() if count == max(votes.values())]
            labels[row] = str(list(leaders[0])) if len(leaders) == 1 else ""
            if len(leaders) > 1:
                tied.append(row)
        else:
            remedy = "Write each row's class, or its list of tags, into a column of its own, and name that by --label."
            if isinstance(record, dict) and record:
                remedy += f" In Parquet or JSON, you can name a field: --label '{labels.name}.{next(iter(record))}'."
            raise ValueError(f"{where} is a record, not a class: {labels[row][:60]}. {remedy}")
    if tied:
        notes.append(f"The annotators are evenly split on row {listed(tied, 5)}, which is read as unlabeled.")
    return labels


def _decoded(cell: str) -> Any:
    """A cell of a CSV file holds JSON, and one made from a record holds Python's spelling."""
    for decode in (json.loads, ast.literal_eval):
        try:
            return decode(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError):
            continue
    return None


def _are_annotations(record: Any) -> bool:
    return isinstance(record, list) and all(
        isinstance(item, dict) and isinstance(item.get("result"), list) for item in record
    )


def _deciding(annotations: list[dict[str, Any]], tags: bool) -> list[dict[str, Any]]:
    """Those marked as ground truth, or else all that were not skipped. To choose nothing is an answer only for tags."""
    given = [one for one in annotations if not one.get("was_cancelled") and (one["result"] or tags)]
    return [one for one in given if one.get("ground_truth")] or given


def _choices(annotation: dict[str, Any], questions: set[str], where: str) -> tuple[str, ...]:
    """What one person chose for the whole task. The question's name is added to `questions`."""
    results = [result for result in annotation["result"] if _is_choice(result)]
    questions.update(spell(result.get("from_name")) for result in results)
    if len(questions) > 1:
        raise ValueError(
            f"The annotations answer several questions: {listed(sorted(questions))}. Export them from Label Studio as "
            f"JSON-MIN or CSV, and name one, such as --label {min(questions)!r}."
        )
    if annotation["result"] and not results:
        raise ValueError(
            f"{where} holds no choice for the whole task, but spans, regions, ratings or text. Write each row's class "
            "into a column of its own, and name that by --label."
        )
    return tuple(sorted({spell(choice) for result in results for choice in result["value"]["choices"]}))


def _is_choice(result: Any) -> bool:
    """A choice about a span or a region has its place beside it."""
    value = result.get("value") if isinstance(result, dict) else None
    return isinstance(value, dict) and [key for key in value if value[key] is not None] == ["choices"]
