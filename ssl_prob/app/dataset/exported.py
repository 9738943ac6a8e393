"""The columns that an export adds, and how an export is read when it is the input of a job."""

from enum import StrEnum

import pandas as pd

from ssl_prob.storage.tables import Table

SOURCE, PROBABILITY, NOTE = "label_source", "label_probability", "label_note"
LOW, HIGH = "label_low", "label_high"  # in place of the probability, if the label is a number


class Source(StrEnum):
    """Where an exported label comes from. Scripts rely on these words."""

    FILE = "file"
    ANSWER = "answer"
    COPY = "copy"  # of a labeled row
    TIE = "tie"
    SPLIT = "split"  # the answer's class has been split since
    MODEL = "model"
    MIXED = "answer and model"  # some of the tags each
    AWAITED = "awaits answer"
    NONE = ""


def is_export(cells: pd.DataFrame) -> bool:
    """The user may have columns of these names too, and may have written other words into ours."""
    if SOURCE not in cells or not (PROBABILITY in cells or {LOW, HIGH} <= set(cells)):
        return False
    words = set(cells[SOURCE]) - {""}
    return not words or not words.isdisjoint(Source)


def without_predictions(file: Table, label: str | None) -> Table:
    """Taken for labels, predictions would teach a model its own mistakes and make it look right."""
    cells = file.cells
    if not is_export(cells):
        return file
    notes = []
    if label:
        unsure = cells[SOURCE].isin([Source.MODEL, Source.MIXED, Source.SPLIT, Source.TIE]) & (cells[label] != "")
        cells = cells.assign(**{label: cells[label].mask(unsure, "")})
        if unsure.any():
            notes.append(
                f"This file is an export. Its {unsure.sum():,} predicted or unsettled labels are read as unlabeled. "
                f"Where you have checked one, write {Source.ANSWER} in column {SOURCE!r}."
            )
    cells = cells.drop(columns=[SOURCE, PROBABILITY, LOW, HIGH, NOTE], errors="ignore")
    return file._replace(cells=cells, notes=file.notes + notes)
