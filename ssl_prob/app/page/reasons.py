"""What lies behind one prediction. It asks the fit itself, so it works for any model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import regex
from scipy.sparse import issparse

from ssl_prob.app.dataset.reading import Dataset
from ssl_prob.app.encoders import named_encoder
from ssl_prob.app.opening import Job
from ssl_prob.app.options import Progress
from ssl_prob.app.programs import named_model
from ssl_prob.app.report.charts import comparable
from ssl_prob.app.workspace.folder import MODEL
from ssl_prob.errors import collected_warnings
from ssl_prob.features.lists import list_name
from ssl_prob.features.pretrained import store
from ssl_prob.features.pretrained.model import Pretrained
from ssl_prob.labels.types import LabelType, NumberType, label_type

MOST_WORDS, MOST_EMBEDDED = 400, 60  # of a text, that are left out in turn; an encoder is slow
MOST_LABELED, STAND_INS = 2000, 12
FOR, AGAINST, SIMILAR = 6, 3, 3  # how many are shown
LEAST = 0.01  # in log odds
_WORD = regex.compile(r"\w+")


class Reason(NamedTuple):
    name: str  # a word, or a column
    effect: float  # what it adds to the log odds of the class, or to a number in widths of its interval


class Reasons(NamedTuple):
    words: list[Reason]
    columns: list[Reason]
    similar: list[str]  # the ids of the nearest labeled rows


@dataclass(frozen=True)
class Explainer:
    """In a worker of its own, so that it need not wait for a refit."""

    job: Job
    data: Dataset

    def __call__(self, progress: Progress, id_: str, name: str, labeled: Sequence[str]) -> Reasons:
        job = self.job
        path = job.folder / MODEL
        fit, encoder = _loaded(path, job.model, job.options.encoder or "", path.stat().st_mtime_ns)
        kind = NumberType() if fit.classes is None else label_type(job.options.tags or "")
        with collected_warnings():
            words, columns = _effects(fit, kind, self.data, id_, name, MOST_EMBEDDED if encoder else MOST_WORDS)
            with store.kept_in(job.folder):
                return Reasons(words, columns, _nearest(self.data, encoder, id_, labeled))


def _effects(
    fit: Any, kind: LabelType, data: Dataset, id_: str, name: str, most_words: int
) -> tuple[list[Reason], list[Reason]]:
    """How far the score of `name` falls without each word, and with other rows' cells in each column."""
    X = data.X
    texts = X.attrs["text"]
    row = X.loc[[id_]]

    def strongest(variants: dict[str, pd.DataFrame]) -> list[Reason]:
        if not variants:
            return []
        scores = _scores(fit, kind, pd.concat([row, *variants.values()], ignore_index=True), name)
        effects = scores[0] - scores[1:].reshape(len(variants), -1).mean(1)
        ranked = sorted(map(Reason, variants, effects.tolist()), key=lambda reason: -reason.effect)
        return [r for r in ranked[:FOR] if r.effect > LEAST] + [r for r in ranked[-AGAINST:] if r.effect < -LEAST]

    stand_ins = X.sample(min(STAND_INS, len(X)), random_state=0).drop(columns=[*texts, *data.images], errors="ignore")
    return strongest(_without_words(row, texts, most_words)), strongest(_with_other_cells(row, stand_ins))


def _scores(fit: Any, kind: LabelType, X: pd.DataFrame, name: str) -> np.ndarray:
    """The log odds of a class. A number is measured in widths of the first row's interval."""
    if isinstance(kind, NumberType):
        return fit.predict(X) / (np.ptp(fit.predict_interval(X.iloc[:1])) or 1.0)
    k = list(map(str, fit.classes)).index(name)
    p = fit.predict_proba(X)
    return np.log(p[:, k] + 1e-300) - np.log(kind.against(p, k) + 1e-300)


def _without_words(row: pd.DataFrame, texts: list[str], most: int) -> dict[str, pd.DataFrame]:
    found = dict.fromkeys(word.lower() for name in texts for word in _WORD.findall(row[name].iloc[0]))

    def without(word: str, text: str) -> str:
        return _WORD.sub(lambda match: "" if match[0].lower() == word else match[0], text)

    return {
        word: row.assign(**{name: without(word, row[name].iloc[0]) for name in texts}) for word in list(found)[:most]
    }


def _with_other_cells(row: pd.DataFrame, others: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The columns of one list of numbers go together."""
    copies, groups = row.iloc[[0] * len(others)], others.columns.groupby(others.columns.map(list_name))
    return {group: copies.assign(**{name: others[name].array for name in names}) for group, names in groups.items()}


def _nearest(data: Dataset, encoder: Pretrained | None, id_: str, labeled: Sequence[str]) -> list[str]:
    others = [other for other in labeled if other != id_][-MOST_LABELED:]
    x: Any = comparable(data, [id_, *others], encoder)
    closeness = (x[1:] @ x[[0]].T).toarray().ravel() if issparse(x) else 1 / (1 + np.sum((x[1:] - x[0]) ** 2, axis=1))
    return [others[i] for i in np.argsort(-closeness, kind="stable")[:SIMILAR] if closeness[i] > 0]


@lru_cache(maxsize=1)
def _loaded(path: Path, model: str, encoder: str, changed: int) -> tuple[Any, Pretrained | None]:
    from ssl_prob.api.load import load_with_id_column

    pretrained = named_encoder(encoder)
    return load_with_id_column(path, named_model(model) if ":" in model else None, pretrained)[0], pretrained
