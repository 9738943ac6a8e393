"""How each source errs, learned from true labels and from agreement: Dawid and Skene's model (1979), by EM."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from ssl_prob.labels.evidence import UNLABELED, Likelihoods
from ssl_prob.runtime.frequency import Frequency, or_ones
from ssl_prob.sources.copying import agreement_of, copied_shares
from ssl_prob.sources.votes import Votes

SKILL = 0.5  # before any evidence, a source is this far from chance towards being perfect
SKILL_LABELS = 2.0  # what that belief is worth
ERROR_LABELS = 4.0  # for each class, the belief that a source's errors follow its habits and not the class
SHARE_LABELS = 2.0  # for each class, the belief that all are equally common
ROWS_A_CLASS = 50.0  # the most that a source's unlabeled rows count for, since sources are never quite independent
NEAR_COPIES = 4.0  # the power of Cohen's kappa that stands for copying until the sources' errors are known
STEPS = 60
TOL = 1e-3  # of any entry of the tables


@dataclass(frozen=True, eq=False)
class LabelModel:
    saved_as = "LabelModel"

    shares: np.ndarray  # of the classes
    table: np.ndarray  # (sources, answers, classes): p(answer | class). The last answer is to abstain
    copied: np.ndarray  # (sources, sources): the share of the first's answers that only repeat the second's

    @property
    def confusion(self) -> np.ndarray:
        """(sources, true classes, answers), among the rows that the source answers."""
        said = self.table[:, :-1].mT
        return said / said.sum(2, keepdims=True)

    @property
    def accuracy(self) -> np.ndarray:
        """Of each source, among the rows that it answers."""
        joint = self.table[:, :-1] * self.shares
        return np.trace(joint, axis1=1, axis2=2) / joint.sum((1, 2))

    @property
    def worth(self) -> np.ndarray:
        """The Fisher information about the class shares in a source's answers, over that in the same rows' labels.

        Each is measured as tr(I⁻¹ ·), with I the information in a random label. For a source that is right with
        probability a on either of two equal classes, the ratio is (2a − 1)².
        """
        said = self.table[:, :-1]
        rates = said @ self.shares
        of_answers = (np.square(said) @ self.shares / rates - rates).sum(1)
        of_labels = (said.sum(2) - rates).sum(1)
        return of_answers / of_labels

    @cached_property
    def evidence(self) -> np.ndarray:
        """As `table`: log p(answer | class) / p(answer). Each of n copies has an nth of it."""
        lift = self.table / (self.table @ self.shares)[..., None]
        return np.log(lift) / self.copied.sum(1)[:, None, None]

    def log_likelihood(self, codes: np.ndarray) -> np.ndarray:
        """(rows, classes): log p(the row's answers | class), up to a term for each row."""
        return Votes(codes, len(self.shares)).summed(self.evidence)

    def posterior(self, codes: np.ndarray) -> np.ndarray:
        """(rows, classes): p(class | the row's answers)."""
        return softmax(np.log(self.shares) + self.log_likelihood(codes), axis=1)

    def among(self, present: np.ndarray) -> "LabelModel":
        """For rows that only these sources saw. One whose copies are missing counts in full."""
        return replace(self, copied=np.maximum(self.copied * present, np.eye(len(present))))


def learn_label_model(
    codes: np.ndarray, n_classes: int, labels: Likelihoods | None = None, frequency: Frequency = None
) -> LabelModel:
    """`codes` are (rows, sources): a class's position, `ABSTAINED` or `ABSENT`. No label is needed."""
    labels = Likelihoods(np.full(len(codes), UNLABELED)) if labels is None else labels
    return LabelProblem(Votes(codes, n_classes), labels, or_ones(frequency, len(codes))).solved()


@dataclass(frozen=True, eq=False)
class LabelProblem:
    """The rows that a label model is learned from."""

    votes: Votes
    labels: Likelihoods
    weights: np.ndarray  # the cases that each row stands for
    rows_a_class: float = ROWS_A_CLASS

    def solved(self) -> LabelModel:
        """EM starts from the majority, in which near copies share a vote. Copies would else look perfect."""
        agreement = agreement_of(self.votes, self.weights)
        shares = self._habits[:, :-1].sum(0) / self._habits[:, :-1].sum()
        by_chance = np.repeat(self._habits[..., None], self.votes.n_classes, axis=2)
        copied = copied_shares(agreement, by_chance, shares, NEAR_COPIES)
        ballots = np.eye(self.votes.n_classes + 1, self.votes.n_classes) / copied.sum(1)[:, None, None]
        majority = np.log(np.maximum(self.votes.summed(ballots), 0) + 0.1 * shares)
        model = self.improved(self._maximised(softmax(majority + self.given, axis=1), copied))
        return self.improved(replace(model, copied=copied_shares(agreement, model.table, model.shares)))

    def improved(self, model: LabelModel, witness: np.ndarray | float = 0.0) -> LabelModel:
        """EM from `model`. A `witness` is the log likelihood of whatever else is known of each row, such as its x."""
        others = self.given + witness
        for _ in range(STEPS):
            last = model
            logits = np.log(model.shares) + self.votes.summed(model.evidence) + others
            model = self._maximised(softmax(logits, axis=1), model.copied)
            if np.abs(model.table - last.table).max() < TOL:
                break
        return model

    @cached_property
    def given(self) -> np.ndarray:
        """(rows, classes): the log likelihood of the labels."""
        return self.labels.log(self.votes.n_classes)

    def _maximised(self, classes: np.ndarray, copied: np.ndarray) -> LabelModel:
        """The M-step, from each row's probabilities."""
        known = self.labels.known
        shares = self._share_weights @ classes + SHARE_LABELS
        shares /= shares.sum()
        counts = self._discounts[:, None, None] * self.votes.counts(classes * self._unlabeled[:, None])
        counts += self._known_votes.counts(classes[known] * self.weights[known, None])
        answer_rates = self._habits[:, :-1].sum(1)
        table = counts + (ERROR_LABELS / answer_rates)[:, None, None] * _prior_table(counts, self._habits, shares)
        return LabelModel(shares, table / table.sum(1, keepdims=True), copied)

    @cached_property
    def _habits(self) -> np.ndarray:
        """(sources, answers): how often each is given."""
        counts = self.votes.counts(self.weights[:, None])[..., 0]
        pooled = counts[:, :-1].sum(0) + 1
        counts += 0.5 * np.r_[pooled / pooled.sum(), 1.0]
        return counts / counts.sum(1, keepdims=True)

    @cached_property
    def _known_votes(self) -> Votes:
        return self.votes[self.labels.known]

    @cached_property
    def _unlabeled(self) -> np.ndarray:
        return self.weights * ~self.labels.known

    @cached_property
    def _discounts(self) -> np.ndarray:
        """For each source, the weight of an unlabeled row."""
        return self._capped(self.votes.answered.T @ self._unlabeled)

    @cached_property
    def _share_weights(self) -> np.ndarray:
        unlabeled = self._unlabeled * (self.votes.codes >= 0).any(1)
        return np.where(self.labels.known, self.weights, unlabeled * self._capped(unlabeled.sum()))

    def _capped(self, n_rows: np.ndarray) -> np.ndarray:
        return np.minimum(1, self.rows_a_class * self.votes.n_classes / np.maximum(n_rows, 1))


def _prior_table(counts: np.ndarray, habits: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The table of sources that have one skill each: so often they know the class, and else they answer by habit."""
    said = counts[:, :-1]
    by_chance = said.sum(2) @ shares
    beyond_chance = np.trace(said, axis1=1, axis2=2) - by_chance
    skill = (beyond_chance + SKILL * SKILL_LABELS) / (said.sum((1, 2)) - by_chance + SKILL_LABELS)
    skill = np.clip(skill, 0, 0.999)[:, None, None]
    table = np.repeat(habits[..., None], len(shares), axis=2)
    table[:, :-1] *= 1 - skill + skill * np.diag(1 / shares)
    return table / table.sum(1, keepdims=True)
