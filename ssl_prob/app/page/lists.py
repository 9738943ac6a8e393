"""The page's lists of rows: past answers, doubtful labels and predictions."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ssl_prob.app.page.reasons import Reasons
from ssl_prob.app.page.session import Session
from ssl_prob.app.page.views import Json, chips, image_sources, said
from ssl_prob.app.predict import HIGH, LOW, WARNING
from ssl_prob.app.report import second_look
from ssl_prob.app.report.outputs import SAFE, UNLIKE, YOURS
from ssl_prob.app.report.wording import amount
from ssl_prob.app.sheets.intake import SKIP
from ssl_prob.app.workspace.following import given
from ssl_prob.labels.evidence import likelihoods_of
from ssl_prob.labels.types import NumberType
from ssl_prob.loop.history import History
from ssl_prob.loop.pool import Pool

PREVIEW = 240  # characters of a row
BETWEEN = "·"  # the cells of a preview


class Filter(NamedTuple):
    text: str = ""  # to be found in the row as a list shows it, or in any cell
    name: str = ""  # a class, or SKIP
    only: str = ""  # of predictions: "unlabeled", "safe" or "unlike"
    order: str = ""  # of predictions: "surest", "unsure", "highest" or "lowest" first, or else as in the file


def previews(session: Session, ids: list[str]) -> list[Json]:
    data = session.data
    texts = data.X.attrs["text"]

    def preview(id_: str, cells: pd.Series) -> Json:
        named = (f"{name}: {value}" for name, value in cells.items() if value and name not in data.images)
        text = f" {BETWEEN} ".join(filter(None, cells[texts] if texts else named))
        source = next(iter(image_sources(data, id_).values()), None)
        return {"id": id_, "preview": text if len(text) <= PREVIEW else f"{text[:PREVIEW]}…", "source": source}

    return [preview(id_, cells) | {"said": said(session, id_)} for id_, cells in data.content.loc[ids].iterrows()]


def answered(session: Session, wanted: Filter) -> list[str]:
    """The latest first, and then the labels of the file."""
    history = session.history
    ids = [
        str(id_)
        for id_ in {*history.labels, *history.skips}.difference(session.due)
        if id_ in session.data.index.position
    ]
    ids.sort(key=lambda id_: (id_ not in history.skips and not given(history.answers[id_]), -history.acted[id_]))
    if wanted.name == SKIP:
        ids = [id_ for id_ in ids if id_ in history.skips and not history.is_labeled(id_)]
    elif wanted.name:
        ids = [id_ for id_ in ids if _may_have(history, id_, wanted.name)]
    return _containing(session, ids, wanted.text)


def doubted(session: Session, doubtful: list[Json]) -> dict[str, str]:
    """Each row's reason, by its id."""
    queries = second_look.queries_of(second_look.reviewed(doubtful, session.history, session.data, most=None))
    return {
        each.id: each.why + (f" It suggests {each.suggested!r}." if each.suggested else "")
        for each in queries
        if each.id not in session.due
    }


def predicted(session: Session, predictions: pd.DataFrame | None, wanted: Filter) -> list[str]:
    """Any row can be found here, with a prediction or without. It goes by the user's label, if it has one."""
    pool = session.pool
    table = _figures(session, predictions)
    kinds = {"unlabeled": pool.unlabeled, "safe": table["safe"], "unlike": table["unlike"]}
    kept = np.array(kinds.get(wanted.only, np.ones(len(table), bool)))
    if wanted.name:
        kept &= _having(pool, table["prediction"], wanted.name) & (pool.unlabeled | ~session.hidden)
    found = table.loc[_containing(session, table.index[kept].tolist(), wanted.text)]
    if wanted.order:
        column = "value" if wanted.order in ("highest", "lowest") else "sureness"
        found = found.sort_values(column, ascending=wanted.order in ("unsure", "lowest"), kind="stable")
    return found.index.tolist()


def with_predictions(session: Session, predictions: pd.DataFrame | None, ids: list[str], name: str) -> list[Json]:
    """`about` is the class or tag that "Why?" explains: the one that the list is cut to, or else the predicted."""
    pool = session.pool
    history = pool.history
    hidden = session.hidden
    rows = []
    figures = _figures(session, predictions).loc[ids].to_dict("records")
    for preview, row, position in zip(previews(session, ids), figures, pool.index.at(ids), strict=True):
        source = pool.source[position]
        row["yours"] = chips(history, pool.index.ids[source]) if source >= 0 and not hidden[position] else None
        row["withheld"] = bool(hidden[position])
        sureness = row.pop("sureness")
        del row["value"]
        if row["prediction"] == "":
            row |= dict.fromkeys(["prediction", "probability", "about"])
        elif history.type.numeric:
            assert predictions is not None
            [found] = guess(session, predictions, preview["id"])
            row |= {"prediction": [found["name"]], "interval": found["interval"], "about": session.data.label_column}
        else:
            row["probability"] = sureness
            row["prediction"] = history.type.named_in(row["prediction"])
            row["about"] = name if f"p_{name}" in getattr(predictions, "columns", ()) else row["about"]
        rows.append(preview | row)
    return rows


def guess(session: Session, predictions: pd.DataFrame, id_: str) -> list[Json]:
    """The likeliest classes first; or the number, with its interval."""
    kind = session.history.type
    if isinstance(kind, NumberType):
        number, low, high = predictions.loc[id_].iloc[1:4]
        margin = (high - low) / 2 if np.isfinite(high - low) else 0.0
        number, low, high = (_as_typed(amount(each, margin), kind) for each in (number, low, high))
        return [{"name": number, "interval": f"{low} to {high}"}]
    p = _probabilities(predictions.loc[[id_]]).iloc[0].astype(float).nlargest(3)
    return [{"name": name, "probability": chance} for name, chance in p.items()]


def reasons(session: Session, id_: str, found: Reasons) -> Json:
    cells = session.data.content.loc[id_]
    return {
        "words": [reason._asdict() for reason in found.words],
        "columns": [reason._asdict() | {"value": cells.get(reason.name, "")} for reason in found.columns],
        "similar": previews(session, found.similar),
    }


def _figures(session: Session, predictions: pd.DataFrame | None) -> pd.DataFrame:
    """For every row. One that has no prediction has an empty cell for it."""
    columns: dict[str, Any] = {"prediction": "", "sureness": np.nan, "value": np.nan, "about": "", "warning": ""}
    columns |= {"safe": False, "unlike": False}
    if predictions is None:
        return pd.DataFrame(columns, session.data.rows.index)
    own = predictions.iloc[:, 1:]
    kind = session.history.type
    cells = own["prediction"].fillna("").map(str).astype(object)
    columns |= {"prediction": cells, "warning": own.get(WARNING, "")}
    columns |= {"safe": own.get(SAFE, "") == "yes", "unlike": own.get(UNLIKE, "") == "yes"}
    if isinstance(kind, NumberType):
        columns["sureness"] = own[LOW] - own[HIGH]
        columns["value"] = own[YOURS].where(own[YOURS] != "", own["prediction"]).astype(float).mask(session.hidden)
    else:
        p = _probabilities(predictions)
        chances = p.to_numpy(float)
        if not kind.separator:  # with unequal costs, the predicted class need not be the likeliest
            chances = chances * (p.columns.get_indexer(cells)[:, None] == np.arange(p.shape[1]))
        columns["sureness"] = kind.confidence(chances)
        columns["about"] = p.columns[chances.argmax(1)].to_numpy()
    return pd.DataFrame(columns, session.data.rows.index)


def _as_typed(text: str, kind: NumberType) -> str:
    """Beside the user's own numbers, a comma for thousands might pass for a decimal mark."""
    return text.replace(",", "").replace(".", kind.style.mark or ".")


def _having(pool: Pool, cells: pd.Series, name: str) -> np.ndarray:
    """A mask of the rows with this class or tag. The predicted `cells` count only where the user has not spoken."""
    history, index = pool.history, pool.index
    has = cells.isin([cell for cell in cells.unique() if cell and name in history.type.named_in(cell)]).to_numpy()
    key = history.type.key_of(name)
    spoken = [id_ for id_, label in history.labels.items() if key in label]
    has = np.where(index.mask(spoken), index.mask(id_ for id_ in spoken if _may_have(history, id_, name)), has)
    return np.where(pool.unlabeled, has, has[pool.source])


def _may_have(history: History, id_: Any, name: str) -> bool:
    """A row whose class was split is listed under both parts."""
    if history.is_vague(id_):
        return name in likelihoods_of(history.labels[id_][history.type.key_of(name)])
    return name in history.names(id_)


def _probabilities(predictions: pd.DataFrame) -> pd.DataFrame:
    return predictions.iloc[:, 2:].filter(regex="^p_").rename(columns=lambda name: name[2:])


def _containing(session: Session, ids: list[str], text: str) -> list[str]:
    for part in filter(str.strip, text.removesuffix("…").split(BETWEEN)):
        pattern = r"\s+".join(map(re.escape, part.split()))
        found = np.zeros(len(ids), bool)
        for column in _searched(session, ids, named=":" in part, as_row=" " in part.strip()):
            found |= column.str.contains(pattern, case=False).to_numpy(bool)
        ids = [id_ for id_, has in zip(ids, found, strict=True) if has]
    return ids


def _searched(session: Session, ids: list[str], named: bool, as_row: bool) -> list[pd.Series]:
    """The words that a list puts before an id or a cell count only with what follows, or every row would match."""
    data = session.data
    history = session.history
    noted = history.answers.keys() - set(session.due)
    shown_ids = pd.Series([f"Row {id_}" if as_row else id_ for id_ in ids], dtype=object)
    notes = pd.Series([history.note(id_) if id_ in noted else "" for id_ in ids], dtype=object)
    cells = [f"{name}: " + column if named else column for name, column in data.content.loc[ids].items()]
    return [shown_ids, notes, *(column.astype(object) for column in cells)]
