"""How far to trust those who answer: the people, and the columns of guesses."""

from typing import Any

import numpy as np
import pandas as pd

from ssl_prob.estimation.draws import Range
from ssl_prob.estimation.people import judged
from ssl_prob.features.cells import fold
from ssl_prob.loop.state import State
from ssl_prob.sources.label_model import learn_label_model
from ssl_prob.sources.votes import ABSENT

OFTEN = 0.1  # of a class's rows, from which a source is said to confuse it with another


def people_of(state: State) -> pd.DataFrame | None:
    """With tags, each yes or no is an answer. The answers with no name are by None."""
    shared = [own.shared for own in state.questions.values() if own.shared.rows]
    if not shared:
        return None
    people = list(dict.fromkeys(person for each in shared for person in each.people))
    frames = [pd.DataFrame(each.codes, columns=each.people) for each in shared]
    codes = np.concatenate([frame.reindex(columns=people, fill_value=-1) for frame in frames])
    tallies = np.concatenate([each.tallies for each in shared])
    asked = np.where(codes >= 0, codes, ABSENT)
    truth = learn_label_model(asked, tallies.shape[1]).posterior(asked)
    lines = []
    for own in codes.T:
        answered = own >= 0
        n_shared, agreement, low, high = judged(own[answered], tallies[answered])
        lines.append((n_shared, agreement, np.clip(truth[answered, own[answered]].mean(), low, high), low, high))
    spelled = {fold(answer.by): answer.by or None for row in state.history.answers.values() for answer in row.values()}
    index = pd.Index([spelled[person] for person in people], dtype=object, name="person")
    return pd.DataFrame(lines, index, ["answers", "agreement", "accuracy", "low", "high"])


def confusions_of(state: State) -> pd.DataFrame:
    """The commonest errors first."""
    lines = []
    for own in state.questions.values() if state.data.guesses and state.can_fit else ():
        fit: Any = own.fit
        names = own.question.names
        confusion = (fit.tallied or fit.label_model).confusion * (1 - np.eye(len(names)))
        for source, true, guess in np.argwhere(confusion >= OFTEN).tolist():
            lines.append((fit.guesses[source], names[true], names[guess], confusion[source, true, guess]))
    table = pd.DataFrame(lines, columns=["source", "true", "guess", "share"])
    return table.sort_values("share", ascending=False, kind="stable", ignore_index=True)


def comparison_of(sources: pd.DataFrame, together: Range | None, n_labeled: int) -> str:
    """The best source alone, and the sources with the labels. With tags, the figures are means over them."""
    by_source = sources.groupby(level="source", sort=False).mean()
    if together is None:
        return (
            "Nothing is verified: no drawn row has your label yet, so how often the guesses are right is not known. "
            "Label the next rows to find out."
        )
    best = (by_source["answered"] * by_source["accuracy"]).fillna(0).idxmax()
    answered, estimate, low, high, _ = by_source.loc[best]
    which = f"{best!r}" if len(by_source) == 1 else f"the best source, {best!r},"
    rows = "the rows" if answered > 0.995 else f"the {answered:.0%} of the rows that it answers"
    unit = " (tag by tag)" if "tag" in sources.index.names else ""
    labels = "your 1 label" if n_labeled == 1 else f"your {n_labeled:,} labels"
    return (
        f"Alone, {which} is right on {estimate:.0%} of {rows}{unit} (90% range: {low:.0%} to {high:.0%}). "
        f"With {labels}, the predictions are right on {together.estimate:.0%} of all rows "
        f"({together.low:.0%} to {together.high:.0%})."
    )
