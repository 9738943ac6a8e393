"""`sp.Loop`."""

import json
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ssl_prob.arguments import fraction, one_of, whole
from ssl_prob.features.encoder import Positions, Rows, count_rows, row_mask
from ssl_prob.features.labels import Targets
from ssl_prob.features.lists import is_list
from ssl_prob.features.pretrained.model import EncoderName, Pretrained, pretrained
from ssl_prob.features.tags import is_tags
from ssl_prob.labeling import loop_input as checks
from ssl_prob.labeling.asking import Asked, next_batch
from ssl_prob.labeling.history import History, Label
from ssl_prob.labeling.kinds import CLASSES, TAGS, Kind
from ssl_prob.labeling.state import Aim, Data
from ssl_prob.labeling.status import Status
from ssl_prob.labeling.tags import loop_input as tag_input
from ssl_prob.labeling.tags.history import TagHistory
from ssl_prob.program.read import require_program
from ssl_prob.program.trace import Model
from ssl_prob.runtime.files import write_atomically
from ssl_prob.selection.strategies import STRATEGIES

FORMAT, VERSION = "ssl-prob loop", 1


class Loop:
    """Ask for rows, tell their labels, and see how things stand, until a goal is met.

    The model decides what to ask. The figures rest on rows that were drawn with known probabilities, so they hold
    when the model is wrong.

    Args:
        X, y: the rows, and any first labels or tags, as in `sp.fit`. `y` may be None.
        goal: "classify" for the best classifier, "count" for the rows of each class, or "find" to label the rows
            of the class `positive` until a share `recall` of them is found.
        positive: with the other two goals, the class that matters most.
        random_rows: the first labels that are a plain random sample. The others are taken to be hand-picked.
        encoder: a pretrained model or a function for the texts or images of X, as in `sp.fit`.
        classes: the classes or tags in order, including any that has no label yet.
        ids: a name for each row, so that a saved loop can follow rows that are added, removed or reordered.
        assumed: `random_rows` are only presumed to be random. The figures use them, but the stop does not.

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

    batch: Asked | None = None  # what `ask` last returned, with the reason for each row

    def __init__(
        self,
        X: Rows,
        y: Targets,
        *,
        model: Model | str = "auto",
        goal: str = "classify",
        positive: Label = None,
        recall: float = 0.95,
        random_rows: Positions | None = None,
        encoder: EncoderName | None = None,
        seed: int = 0,
        classes: Any = None,
        ids: Sequence[str | int] | None = None,
        assumed: bool = False,
    ) -> None:
        if not (n_rows := count_rows(X)):
            raise ValueError("X has no rows, so there is nothing to label.")
        kind, data = (
            TAGS if is_tags(y) else CLASSES,
            Data(X, model, seed, None if encoder is None else pretrained(encoder)),
        )
        kind.check_pairing(X, y)
        history, aim = kind.with_first(kind.history(n_rows), y, classes), Aim(goal, positive, recall, seed, assumed)
        self._start(kind, data, aim, history, checks.checked_ids(ids, n_rows), random_rows)

    def _start(
        self, kind: Kind, data: Data, aim: Aim, history: History, ids: list[Any] | None, random: Any, fit: Any = None
    ) -> None:
        if not (isinstance(data.model, str) and data.model == "auto"):
            require_program(data.model)
        aim = checks.checked_aim(aim, history.classes)
        if aim.positive is not None and aim.positive not in history.classes:
            history = history.with_classes([aim.positive])
        if random is not None:
            history = checks.with_random(history, random, aim.seed)
        self._kind, self._state, self._ids = kind, kind.state_of(aim, history, replace(data, seed=aim.seed), fit), ids

    @property
    def fit(self) -> Any:
        """The fit to the labels so far, with its class shares corrected; None until two classes have labels.

        With tags, it is None until some tag is known to be on one row and not on another.
        """
        return self._state.fit

    @property
    def y(self) -> np.ndarray:
        """The labels so far, with None for an unlabeled row. Tags are a matrix of 0 and 1, with NaN where unknown."""
        return self._state.y.copy()

    @property
    def classes(self) -> list[Label]:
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
        n, preferred = whole("n", n), row_mask("candidates", candidates, self._state.history.n_rows)
        if not n:
            return np.zeros(0, int)
        state = self._state.after(self._state.history.before_asking())
        history, self.batch = next_batch(state, self._kind.goals[state.aim.goal], n, strategy, preferred)
        self._state = state.after(history)
        return self.batch.rows.copy()

    def tell(self, rows: Any, labels: Any, *, by: Any = None) -> None:
        """Take in the labels of any rows. The latest answer for a row stands, and None withdraws its label.

        A row's tags are a list of all that it has, a row of 0 and 1, or a dict that speaks of only some. A loop with
        no labels yet becomes one of tags when it is told those.

        To tell no rows at all is to pass over the whole batch.

        Args:
            by: who answered: one name, or a name for each row. `status().disagreements` shows where people differ.
        """
        kind, state = self._kind, self._state
        positions, labels = checks.positions_of(rows, state.history.n_rows), _entries(labels, np.iterable(rows))
        if kind is CLASSES and not (state.history.first or state.history.answers) and tag_input.are_tags(labels):
            history = TagHistory.from_record(state.history.to_record())
            kind, state = TAGS, TAGS.state_of(state.aim, history, state.data, None)
        self._kind, self._state = kind, state.after(kind.told(state.history, positions, labels, by, state.aim.positive))

    def skip(self, rows: Any) -> None:
        """Never ask for these rows again. If they were drawn, the ranges widen to allow for any label."""
        history = self._state.history
        skipped = tuple(dict.fromkeys([*history.skipped, *checks.positions_of(rows, history.n_rows)]))
        if skipped != history.skipped:
            self._state = self._state.after(replace(history, skipped=skipped, untouched=False))

    def add_class(self, name: Label) -> None:
        """Let `tell` take a class that has no label yet. A new tag is unknown on the rows labeled so far."""
        history, name = self._state.history, checks.label_of(name)
        if name is None:
            raise ValueError("A class needs a name: text or a number.")
        self._state = self._state.after(history.with_classes([name]))

    def status(self) -> Status:
        """Whether to stop, and the figures with their 90% ranges."""
        return self._kind.status(self._state, self._kind.goals[self._state.aim.goal])

    def value(self) -> Any:
        """`sp.value` of the fit, judged on the labels that are a plain random sample; None without a fit."""
        return self._state.value

    def accept(self, precision: float = 0.95) -> np.ndarray:
        """A mask of unlabeled rows whose predictions are, together, right at least so often, with 90% confidence.

        A row's tags are right if all of them are.
        """
        if not 0 < fraction("precision", precision) < 1:
            raise ValueError(f"precision must lie between 0 and 1, such as 0.95, not {precision!r}.")
        return self._kind.accepted(self._state.proven, float(precision))

    def save(self, path: str | Path) -> None:
        """Write the answers and the draws as JSON. The file holds neither X nor a model."""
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
        aim, history, data = self._state.aim, self._state.history, self._state.data
        rows = {"fingerprint": checks.fingerprint(data.X)} if self._ids is None else {"ids": self._ids}
        head = {"format": FORMAT, "version": VERSION, "model": checks.stored_model(data.model), "aim": aim._asdict()}
        head |= {"encoder": data.encoder and data.encoder.to_record(), "tags": self._kind is TAGS}
        return json.loads(json.dumps(head | rows | {"history": history.to_record()}))

    @classmethod
    def from_record(
        cls,
        X: Rows,
        record: Mapping[str, Any],
        *,
        model: Model | str | None = None,
        ids: Any = None,
        encoder: EncoderName | None = None,
        fit: Any = None,
        first: Targets = None,
        random_rows: Positions | None = None,
        classes: Any = None,
        rename: Mapping[Label, Label] | None = None,
        **aim: Any,
    ) -> "Loop":
        """The inverse of `to_record`. The other arguments replace what was recorded.

        Args:
            fit: a fit to exactly these labels, which saves making it again.
            first: the first labels, with an entry for each row of X.
            rename: new spellings of classes.
            aim: `goal`, `positive`, `recall`, `seed` or `assumed`.
        """
        try:
            if record["format"] != FORMAT:
                raise ValueError("it is of another format")
            if not (newer := record["version"] > VERSION):
                kind, stored = TAGS if record.get("tags") else CLASSES, record["model"]
                was, history = Aim(**record["aim"]), kind.history.from_record(record["history"])
                recorded = record.get("encoder") and Pretrained(**record["encoder"])
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(f"The record is damaged, or is not that of a Loop ({error!r}).") from None
        if newer:
            raise ValueError(
                f"This Loop was saved by a newer ssl-prob (format {record['version']}). Upgrade to open it."
            )
        history, ids = checks.following(history, record, X, ids)
        if rename:
            history, was = history.renamed(rename), was._replace(positive=rename.get(was.positive, was.positive))
        if classes is not None and kind is TAGS:  # before the labels, which may name a new one
            history = history.with_classes(map(checks.label_of, classes))
        if first is not None:
            history = kind.with_first(history, first, None)
        if classes is not None:
            history = history.in_order(list(map(checks.label_of, classes)))
        loop, model = cls.__new__(cls), checks.restored_model(stored) if model is None else model
        data = Data(X, model, was.seed, checks.restored_encoder(recorded) if encoder is None else pretrained(encoder))
        cls._start(loop, kind, data, was._replace(**aim), history, ids, random_rows, fit)
        return loop

    def adopt(self, rows: Sequence[int], drawn: Sequence[bool]) -> None:
        """Not public: rows that a work folder of format 1 asked for, in order, and which were drawn uniformly."""
        self._state = self._state.after(self._state.history.adopting(list(map(int, rows)), drawn))

    def __reduce__(self) -> tuple[Any, ...]:
        data, ids = self._state.data, self._ids and self._ids[: self._state.history.n_rows]
        return _restored, (data.X, self.to_record(), data.model, ids, data.encoder)

    def __repr__(self) -> str:
        history = self._state.history
        return f"Loop to {self._state.aim.goal}: {len(history.labels):,} of {history.n_rows:,} rows labeled"


def _restored(X: Rows, record: dict[str, Any], model: Model | str, ids: Any, encoder: Pretrained | None) -> Loop:
    return Loop.from_record(X, record, model=model, ids=ids, encoder=encoder)


def _entries(labels: Any, several: bool) -> Any:
    """For a single row, `labels` may be its tags, and not a list of them."""
    bare = isinstance(labels, Mapping | Set) or (not several and is_list(labels) and len(labels) != 1)
    return [labels] if bare else labels
