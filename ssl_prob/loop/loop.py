"""`sp.Loop`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ssl_prob.api.estimate_tables import Answer, asked_for, table_of
from ssl_prob.api.fit_guesses import guess_columns
from ssl_prob.api.fit_options import described
from ssl_prob.arguments import fraction, one_of, whole
from ssl_prob.display import Displayed, Table
from ssl_prob.features.groups import read_groups
from ssl_prob.features.matrix import Positions, Rows, count_rows, row_mask
from ssl_prob.features.pretrained.model import EncoderName, Pretrained, pretrained
from ssl_prob.labels.evidence import Name
from ssl_prob.labels.reading import Targets, stated_order
from ssl_prob.labels.types import name_of, options_of
from ssl_prob.loop import arguments, figures, records, revising
from ssl_prob.loop.asking import Batch, ask
from ssl_prob.loop.events import ClassesSet, Id, RowsChanged, Skipped
from ssl_prob.loop.history import History
from ssl_prob.loop.identity import digests, originals_beside
from ssl_prob.loop.learned import Data
from ssl_prob.loop.people import second_opinions
from ssl_prob.loop.pool import RowIndex
from ssl_prob.loop.questions import QuestionState
from ssl_prob.loop.state import state_of
from ssl_prob.loop.statuses import status_of, value_of
from ssl_prob.program.reading.read import require_program
from ssl_prob.program.trace import Model
from ssl_prob.runtime.files import write_atomically
from ssl_prob.runtime.precision import in_float64
from ssl_prob.selection.strategies import STRATEGIES

_AS_SAVED: Any = object()


class Loop(Displayed):
    """Ask for rows, tell their labels, and see how things stand, until a goal is met.

    The model decides what to ask. The figures rest on rows that were drawn with known probabilities, so they hold
    when the model is wrong.

    Args:
        X, y: the rows, and any first labels or tags, as in `sp.fit`. `y` may be None.
        goal: "classify" for the best classifier, "count" for the rows of each class, or "find" to label the rows
            of the class `positive` until a share `recall` of them is found. For numbers, "predict" and "estimate" (of
            the mean and total) are the first two.
        positive: with the other two goals, the class that matters most.
        random_rows: the first labels that are a plain random sample. The others are taken to be hand-picked.
        encoder: a pretrained model or a function for the texts or images of X, as in `sp.fit`.
        classes: the classes or tags in order, including any that has no label yet. A dict describes each, and
            with a text encoder the names and descriptions start the model before any label.
        ids: a name for each row, so that a saved loop can follow rows that are added, removed or reordered.
        assumed: `random_rows` are only presumed to be random. The figures use them, but the stop does not.
        error_costs: what each error costs, true class by predicted class. Any other costs 1. The costs decide the
            predictions, which of them are safe to accept, and the rows that "classify" chooses.
        groups: for "count" and "estimate", a column's name or a value for each row. The draws then aim at the groups
            whose ranges are widest, and the stop waits for them all. Dates are grouped by month.
        numeric: the labels are numbers. A program says that by its site y.
        guesses: the columns of X that guess the label, as in `sp.fit`. Never show them beside a row that is asked for.

    Example:
        >>> import numpy as np
        >>> import ssl_prob as sp
        >>> truth = 1 * (np.arange(600) % 4 == 0)
        >>> X = np.random.default_rng(0).normal(size=(600, 2)) + 2.5 * truth[:, None]
        >>> y = np.where(np.arange(600) < 12, truth, np.nan)
        >>> loop = sp.Loop(X, y, model=sp.models.logistic(), goal="count")
        >>> while not loop.status().stop:
        ...     rows = loop.ask(40)
        ...     loop.tell(rows, truth[rows])
        >>> _, low, high = loop.status().counts.loc[1]
        >>> bool(low <= truth.sum() <= high)
        True
    """

    batch: Batch | None = None  # what `ask` last returned, with the reason for each row

    def __init__(
        self,
        X: Rows,
        y: Targets,
        *,
        model: Model | str = "auto",
        goal: str = "classify",
        positive: Name = None,
        recall: float = 0.95,
        random_rows: Positions | None = None,
        encoder: EncoderName | None = None,
        seed: int = 0,
        classes: Any = None,
        ids: Sequence[Id] | None = None,
        assumed: bool = False,
        error_costs: pd.DataFrame | None = None,
        groups: Any = None,
        numeric: bool = False,
        guesses: Any = None,
    ) -> None:
        n_rows = count_rows(X)
        if not n_rows:
            raise ValueError("X has no rows, so there is nothing to label.")
        encoder = None if encoder is None else pretrained(encoder)
        columns = guess_columns(guesses, X)
        kind = arguments.kind_of(X, y, model, encoder, numeric, columns)
        classes, descriptions = described(classes)
        names, labels = kind.first_labels(X, y, classes)
        ids = range(n_rows) if ids is None else arguments.checked_ids(ids, n_rows)
        options = {
            **options_of(kind),
            "descriptions": [[name_of(name), text] for name, text in descriptions.items()] or None,
            "guesses": columns and list(columns.names),
            "seed": whole("seed", seed),
            "assumed": bool(assumed),
            "ordered": classes is not None or stated_order(y) is not None,
        }
        history = History()
        history = history.after([*history.setting(options), ClassesSet(names)])
        history = history.after(arguments.starting(ids, labels, random_rows, seed))
        history = history.after(arguments.classes_from_guesses(history, X))
        history = history.after(arguments.costing(history, error_costs))
        history = history.after(arguments.aiming(history, goal, positive, recall))
        if groups is not None and goal not in ("count", "estimate"):
            raise ValueError(
                'Only the goals "count" and "estimate" aim at groups. With any goal, call loop.estimate(groups=...).'
            )
        history = history.after(arguments.grouping(history, X, ids, groups))
        self._open(history, X, ids, digests(X), model, encoder)

    def _open(
        self, history: History, X: Rows, ids: Sequence[Id], digest: np.ndarray, model: Any, encoder: Pretrained | None
    ) -> None:
        if not (isinstance(model, str) and model == "auto"):
            require_program(model)
        guesses = tuple(history.options.get("guesses", ()))
        guess_columns(guesses, X)
        index = RowIndex(ids, originals_beside(X, digest, guesses))
        groups = arguments.groups_in(history, X, ids)
        data = Data(X, index, model, history.options["seed"], encoder, groups=groups, guesses=guesses)
        self._state = state_of(history, data)
        self._digests = digest

    @property
    def fit(self) -> Any:
        """The fit to the labels so far, with its class shares corrected.

        Without guesses or names to go by, it is None until two classes have labels, or until some tag is known to be
        on one row and not on another.
        """
        return self._state.fit

    @property
    def y(self) -> np.ndarray:
        """The labels so far: None for an unlabeled row, and `OneOf` for a tie. Tags are a matrix of 0, 1 and NaN."""
        return self._state.y.copy()

    @property
    def classes(self) -> list[Name]:
        """Or the tags."""
        return list(self._state.history.classes)

    def ask(self, n: int, *, strategy: Any = "auto", candidates: Positions | None = None) -> np.ndarray:
        """The positions in X of at most `n` unlabeled rows, best answered in this order.

        Until something is told, asking again gives the same rows.

        Args:
            strategy: as in `sp.select`, for the rows that "classify" chooses.
            candidates: the rows to choose from while there are enough of them. Any row may still be drawn.
        """
        if not callable(strategy):
            one_of("strategy", strategy, STRATEGIES)
        n = whole("n", n)
        preferred = row_mask("candidates", candidates, len(self._state.data.index))
        if not n:
            return np.zeros(0, int)
        events, self.batch = ask(self._state, n, strategy, preferred)
        self._state = self._state.after(events)
        return self.batch.rows.copy()

    def tell(self, rows: Any, labels: Any, *, by: Any = None) -> None:
        """Take in the labels of any rows. Each person's last answer for a row counts, and the majority decides.

        None withdraws the person's answer, or without a name all of the row's. A row's tags are a list of all that it
        has, a row of 0 and 1, or a dict that speaks of only some. A loop with no labels yet becomes one of tags when
        it is told those. To tell no rows at all is to pass over the whole batch.

        Args:
            by: who answered: one name, or a name for each row. `status().disagreements` shows where people differ.
        """
        state = self._state
        self._state = state.after(arguments.telling(state.history, state.data.index, rows, labels, by))

    def ask_again(self, share: float = 0.2, *, by: str | None = None) -> np.ndarray:
        """The positions of the labeled rows that a second person should answer, without seeing the first answer.

        They are a random `share` of the labeled rows, less those that have two answers or that `by` has answered. Once
        20 rows have two, `status().people` shows each person's accuracy, and the ranges allow for their errors.
        """
        rows = self._state.data.index.at(second_opinions(self._state.history, fraction("share", share), by or ""))
        return rows[rows >= 0]

    def skip(self, rows: Any) -> None:
        """Leave these rows unlabeled. If they were drawn, the ranges widen to allow for any label.

        They are asked for once more if the goal cannot be met without them, and never after a second skip.
        """
        index = self._state.data.index
        self._state = self._state.after(Skipped(index.ids[row]) for row in arguments.positions_of(rows, len(index)))

    def add_class(self, name: Name) -> None:
        """Let `tell` take a class that has no label yet. A new tag is unknown on the rows labeled so far.

        If rows of a new class have been labeled as another, use `split`.
        """
        history = self._state.history
        name = name_of(name)
        if name is None:
            raise ValueError("A class needs a name: text or a number.")
        self._state = self._state.after([ClassesSet(history.type.extended(history.classes, [name]))])

    def rename(self, names: Mapping[Name, Name]) -> None:
        """Give classes or tags new names, as in `{"old": "new"}`. Classes that get the same name are merged."""
        self._state = self._state.after([revising.renaming(self._state.history, names)])

    def split(self, old: Name, new: Name) -> None:
        """Split the class `new` off `old`. The answers so far that name `old` then mean one of the two.

        The drawn rows among them are asked for again. Until then, the ranges allow for either class.
        """
        self._state = self._state.after([revising.splitting(self._state.history, old, new)])

    def remove_class(self, name: Name) -> None:
        """Remove a class or a tag, and withdraw the answers that name it."""
        self._state = self._state.after([revising.removing(self._state.history, name)])

    def undo_class_change(self) -> None:
        """Take back the last `rename`, `split` or `remove_class`, unless an answer has used its new name since."""
        history = self._state.history
        self._state = self._state.after(revising.undoing(history, revising.last_revision(history)))

    def add_rows(self, X: Rows, ids: Sequence[Id] | None = None, *, groups: Any = None) -> np.ndarray:
        """Append unlabeled rows to those of the loop, and return their positions.

        The earlier draws still count for the earlier rows, and the next draws go to the new ones.
        `status().new_rows` says whether they differ from the earlier rows.

        Args:
            ids: a name for each new row, if the loop was made with `ids`.
            groups: the group of each new row, if the loop was given one for each of its own.
        """
        data = self._state.data
        old = data.index.ids
        n_new = count_rows(X)
        if (ids is None) != isinstance(old, range):
            have = "has no ids, so leave them out" if ids is not None else "knows its rows by ids, so pass those of X"
            raise ValueError(f"This Loop {have}.")
        if (groups is None) == isinstance(self._state.history.options.get("groups"), list) or isinstance(groups, str):
            raise ValueError("Give the new rows' groups if the Loop was made with a group for each row, and only then.")
        every = range(len(old) + n_new) if ids is None else [*old, *arguments.checked_ids(ids, n_new)]
        if taken := [id_ for id_ in every[len(old) :] if id_ in data.index.position]:
            raise ValueError(f"The Loop already has a row with the id {taken[0]!r}. Give each new row its own.")
        if n_new:
            rows = arguments.appended(data.X, X)
            history = self._state.history.after([RowsChanged(every[len(old) :])])
            history = history.after(arguments.grouping(history, X, every[len(old) :], groups))
            self._open(history, rows, every, digests(rows), data.model, data.encoder)
        return np.arange(len(old), len(every))

    def status(self) -> Any:
        """Whether to stop, and the figures with their 90% ranges."""
        return status_of(self._state)

    @in_float64
    def estimate(
        self, of: Model | None = None, groups: Any = None, versus: Any = None, level: float = 0.9
    ) -> pd.DataFrame:
        """What labeling every row would give, from the rows that were drawn. The arguments are those of `sp.estimate`.

        `groups` need not have been named before. By default they are the loop's own; False gives all rows as one.
        """
        state = self._state
        data = state.data
        kind = state.history.type
        found = data.groups if groups is None else None if groups is False else read_groups(data.X, groups)
        asked = asked_for(of, found, versus, level, bool(kind.separator))
        if not (state.numbers.values if state.numbers else state.history.classes):
            raise ValueError("No row is labeled yet, so there is nothing to estimate. Call ask and tell first.")

        def answer(own: QuestionState) -> Answer:
            shown = own.question.shown
            return Answer(own.known, own.question.names[shown], shown, own.fallibility)

        answers = [Answer(state.number.known)] if state.numbers else state.each(answer)
        return table_of(asked, answers, kind.noun, data.described.value, data.seed)

    def value(self) -> Any:
        """`sp.value` of the fit, with the accuracy of `status`; None without a fit."""
        return value_of(self._state)

    def accept(self, precision: float = 0.95) -> np.ndarray:
        """A mask of unlabeled rows whose predictions are, together, right at least so often, with 90% confidence.

        A row's tags are right if all of them are. With `error_costs`, an error counts as many times as it costs, in
        units of the median error (of two, the cheaper).
        """
        if not 0 < fraction("precision", precision) < 1:
            raise ValueError(f"precision must lie between 0 and 1, such as 0.95, not {precision!r}.")
        if self._state.numbers:
            raise ValueError("A predicted number is never quite right. Use loop.fit.predict_interval to see how near.")
        return figures.accepted(self._state.proven, float(precision))

    def save(self, path: str | Path) -> None:
        """Write the loop's events as JSON. The file holds neither X nor a model."""
        write_atomically(Path(path), json.dumps(self.to_record()).encode())

    @classmethod
    def load(
        cls,
        path: str | Path,
        X: Rows,
        *,
        model: Model | str | None = None,
        ids: Any = None,
        encoder: EncoderName | None = None,
    ) -> "Loop":
        """Resume a saved loop. Your own program must be given again as `model`, and your own function as `encoder`.

        If the loop has `ids`, pass those of today's X, whose rows may then differ from what they were.
        """
        try:
            record = json.loads(Path(path).read_bytes())
        except ValueError as error:
            raise ValueError(f"{path} is damaged, or is not a saved Loop ({error}).") from None
        return cls.from_record(X, record, model=model, ids=ids, encoder=encoder)

    def to_record(self) -> dict[str, Any]:
        """What `save` writes."""
        return records.record_of(self._state.history, self._state.data, self._digests)

    @classmethod
    def from_record(
        cls,
        X: Rows,
        record: Mapping[str, Any],
        *,
        model: Model | str | None = None,
        ids: Any = None,
        encoder: EncoderName | None = None,
        goal: str = _AS_SAVED,
        positive: Name = _AS_SAVED,
        recall: float = _AS_SAVED,
    ) -> "Loop":
        """The inverse of `to_record`. The other arguments replace what was recorded."""
        saved = records.read(record)
        digest = digests(X)
        history, ids = records.following(
            saved, X, digest, None if ids is None else arguments.checked_ids(ids, len(digest))
        )
        given = {"goal": goal, "positive": positive, "recall": recall}
        aim: dict[str, Any] = {
            name: history.options.get(name) if value is _AS_SAVED else value for name, value in given.items()
        }
        loop = cls.__new__(cls)
        model = records.restored_model(saved.model) if model is None else model
        own = records.restored_encoder(saved.encoder) if encoder is None else pretrained(encoder)
        cls._open(loop, history.after(arguments.aiming(history, **aim)), X, ids, digest, model, own)
        return loop

    def __reduce__(self) -> tuple[Any, ...]:
        data = self._state.data
        ids = None if isinstance(data.index.ids, range) else data.index.ids
        return _restored, (data.X, self.to_record(), data.model, ids, data.encoder)

    def _shown(self) -> tuple[str, Table]:
        head, table = self.status()._shown()  # noqa: SLF001
        return f"Loop to {self._state.goal}: {head}", table


def _restored(X: Rows, record: dict[str, Any], model: Model | str, ids: Any, encoder: Pretrained | None) -> Loop:
    return Loop.from_record(X, record, model=model, ids=ids, encoder=encoder)
