"""How each source errs, learned from true labels and from agreement: Dawid and Skene's model (1979), by EM."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ssl_prob.labels.evidence import UNLABELED, Likelihoods
from ssl_prob.runtime.frequency import Frequency, or_ones
from ssl_prob.sources.copying import agreement_of, are_rules, copied_shares
from ssl_prob.sources.fixed_point import State, fixed_point
from ssl_prob.sources.votes import Votes

SKILL = 0.5  # before any evidence, a source is this far from chance towards being perfect
SKILL_LABELS = 5.0  # what that belief is worth
ERROR_LABELS = 4.0  # for each class, the belief that a source's errors follow its habits and not the class
CELL_LABELS = 1.0  # and its least for each answer, since many classes leave the tables much freedom
SHARE_LABELS = 4.0  # for each class, the belief that the classes are as common as the majority says
ROWS_A_CLASS = 50.0  # the most that unlabeled rows count for, since sources are never quite independent
NEAR_COPIES = 4.0  # the power of Cohen's kappa that stands for copying until the sources' errors are known
SHARPEST = 8.0  # logits for a unit of a witness's scores, for each class
SILENCE_LABELS = 50.0  # with so many, a row with no answer counts half in the classes' shares
DECISIVE = 4.0  # the power of the votes that makes a majority of them
BY_CHANCE = 2.0  # times its mean; so much of a chi-square is put down to chance
TOL = 2e-3  # of the square root of a probability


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

    def tallied(self, codes: np.ndarray, p: np.ndarray, labels: np.ndarray) -> "LabelModel":
        """With the errors that the rows show, each counted once: by its class in `labels`, or else by its `p`.

        EM lets the labels outweigh the other rows. If they were chosen where the sources fail, it sees too many errors.
        """
        classes = np.where(labels[:, None] >= 0, labels[:, None] == np.arange(len(self.shares)), p)
        counts = Votes(codes, len(self.shares)).counts(classes) + self.table
        sizes = classes.sum(0) + self.shares
        return replace(self, shares=sizes / sizes.sum(), table=counts / counts.sum(1, keepdims=True))

    def among(self, present: np.ndarray) -> "LabelModel":
        """For rows that only these sources saw. One whose copies are missing counts in full."""
        return replace(self, copied=np.maximum(self.copied * present, np.eye(len(present))))


def learn_label_model(
    codes: np.ndarray, n_classes: int, labels: Likelihoods | None = None, frequency: Frequency = None
) -> LabelModel:
    """`codes` are (rows, sources): a class's position, `ABSTAINED` or `ABSENT`. No label is needed."""
    labels = Likelihoods(np.full(len(codes), UNLABELED)) if labels is None else labels
    return LabelProblem(Votes(codes, n_classes), labels, or_ones(frequency, len(codes))).solved()


class Witness(NamedTuple):
    """What x says of each row's class: p(class | x) ∝ exp(offsets + slope · scores)."""

    scores: np.ndarray  # (rows, classes), about the size of probabilities
    slope: float
    offsets: np.ndarray

    def logits(self) -> np.ndarray:
        return self.offsets + self.slope * self.scores

    def towards(self, classes: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> "Witness":
        """One step of logistic regression to the rows' probabilities: Newton's for the slope, scaling for the rest."""
        p = softmax(self.logits(), axis=1)
        centred = self.scores - np.vecdot(p, self.scores)[:, None]
        curvature = weights @ np.vecdot(p, np.square(centred))
        step = np.clip(weights @ np.vecdot(classes, centred) / (curvature + 1e-9), -1 - self.slope, 1 + self.slope)
        slope = np.clip(self.slope + step, 0, SHARPEST * len(self.offsets))
        p = softmax(self.offsets + slope * self.scores, axis=1)
        offsets = self.offsets + np.log(shares / (weights @ p + 1e-100))
        return Witness(self.scores, float(slope), offsets)


@dataclass(frozen=True, eq=False)
class LabelProblem:
    """The rows that a label model is learned from."""

    votes: Votes
    labels: Likelihoods
    weights: np.ndarray  # the cases that each row stands for

    def solved(self) -> LabelModel:
        """EM starts from the majority, in which near copies share a vote. Copies would else look perfect."""
        agreement = agreement_of(self.votes, self.weights)
        by_chance = np.repeat(self._habits[..., None], self.votes.n_classes, axis=2)
        copied = copied_shares(agreement, by_chance, self._usual, NEAR_COPIES)
        model = self.improved(self._maximised(self._majority(1 / copied.sum(1)), copied))
        return self.improved(replace(model, copied=copied_shares(agreement, model.table, model.shares)))

    def improved(self, model: LabelModel) -> LabelModel:
        """EM from `model`."""

        def step(state: State) -> State:
            current = _from_roots(state[0], state[1], model.copied)
            return _roots(self._maximised(self._expected(current, np.log(current.shares)), model.copied))

        shares, table = fixed_point(step, _roots(model), TOL)
        return _from_roots(shares, table, model.copied)

    def witnessed(self, model: LabelModel, scores: np.ndarray) -> tuple[LabelModel, Witness]:
        """EM from `model`, with x as one more source. How sure its `scores` should be is learned too."""

        unit = 1 / (scores.std() + 1e-9)  # so that the slope moves as much as the logits do

        def packed(model: LabelModel, witness: Witness) -> State:
            return [*_roots(model), np.array(witness.slope / unit), np.sqrt(softmax(witness.offsets))]

        def unpacked(state: State) -> tuple[LabelModel, Witness]:
            shares, table, slope, offsets = state
            witness = Witness(scores, max(float(slope * unit), 0.0), np.log(np.square(offsets) + 1e-100))
            return _from_roots(shares, table, model.copied), witness

        def step(state: State) -> State:
            current, witness = unpacked(state)
            classes = self._expected(current, witness.logits())
            witness = witness.towards(classes, self._share_weights, self._shares(classes))
            return packed(self._maximised(classes, model.copied), witness)

        start = Witness(scores, 0.0, np.log(model.shares))
        classes = self.posterior(model)
        for _ in range(4):  # to the guesses as they stand, since a flat witness says nothing
            start = start.towards(classes, self._share_weights, self._shares(classes))
        return unpacked(fixed_point(step, packed(model, start), TOL))

    def posterior(self, model: LabelModel) -> np.ndarray:
        """(rows, classes), given each row's guesses and its label."""
        return self._expected(model, np.log(model.shares))

    def _expected(self, model: LabelModel, log_prior: np.ndarray) -> np.ndarray:
        return softmax(log_prior + self.votes.summed(model.evidence) + self.given, axis=1)

    @cached_property
    def given(self) -> np.ndarray:
        """(rows, classes): the log likelihood of the labels."""
        return self.labels.log(self.votes.n_classes)

    def _maximised(self, classes: np.ndarray, copied: np.ndarray) -> LabelModel:
        """The M-step, from each row's probabilities."""
        known = self.labels.known
        shares = self._shares(classes)
        of_labels = self._known_votes.counts(classes[known] * self.weights[known, None])
        of_others = self.votes.counts(classes * self._unlabeled[:, None])
        answers = of_others[:, :-1].sum(1, keepdims=True)
        evenly = _capped(answers.mean(2, keepdims=True))
        prior = _prior_table(of_labels + evenly * of_others, self._habits, shares)
        firmness = max(ERROR_LABELS, CELL_LABELS * self.votes.n_classes)
        answer_rates = self._habits[:, :-1].sum(1)[:, None, None]
        table = of_labels + _capped(answers) * of_others + firmness / answer_rates * prior
        dependence = np.maximum(_dependence(of_labels), _dependence(of_labels + of_others))
        kept = np.where(self._rules | self._unnamed.any(), 1.0, dependence)
        return LabelModel(shares, _with_evener_rates(table / table.sum(1, keepdims=True), shares, kept), copied)

    def _shares(self, classes: np.ndarray) -> np.ndarray:
        counts = self._share_weights @ classes + SHARE_LABELS * self.votes.n_classes * self._voted_shares
        return counts / counts.sum()

    @cached_property
    def _voted_shares(self) -> np.ndarray:
        """Of the classes, by the plain majority."""
        counts = self._share_weights @ self._majority(np.ones(self.votes.n_sources), DECISIVE) + 0.5
        return counts / counts.sum()

    def _majority(self, weights: np.ndarray, power: float = 1.0) -> np.ndarray:
        """(rows, classes): each class's share of the sources' weighted votes."""
        ballots = weights[:, None, None] * np.eye(self.votes.n_classes + 1, self.votes.n_classes)
        tally = self.votes.summed(ballots)
        tally[np.ix_(self._silent, self._unnamed)] = 1
        return softmax(power * np.log(tally + 0.1 * self._usual) + self.given, axis=1)

    @cached_property
    def _usual(self) -> np.ndarray:
        """The share of all answers that name each class."""
        said = self._habits[:, :-1].sum(0)
        return said / said.sum()

    @cached_property
    def _habits(self) -> np.ndarray:
        """(sources, answers): how often each is given."""
        counts = self.votes.counts(self.weights[:, None])[..., 0]
        pooled = counts[:, :-1].sum(0) + 1
        counts += 0.5 * np.r_[pooled / pooled.sum(), 1.0]
        return counts / counts.sum(1, keepdims=True)

    @cached_property
    def _rules(self) -> np.ndarray:
        return are_rules(self.votes, self.weights)

    @cached_property
    def _silent(self) -> np.ndarray:
        """A mask of the rows that no source answers."""
        return self.votes.answered.sum(1) == 0

    @cached_property
    def _unnamed(self) -> np.ndarray:
        """A mask of the classes that can only show as silence, as when every rule flags the other class."""
        return self.votes.tally().sum(0) == 0

    @cached_property
    def _known_votes(self) -> Votes:
        return self.votes[self.labels.known]

    @cached_property
    def _unlabeled(self) -> np.ndarray:
        return self.weights * ~self.labels.known

    @cached_property
    def _share_weights(self) -> np.ndarray:
        """Rows with no answer say little until labels show what silence means: EM would else make a class of them."""
        n_labels = self.weights[self.labels.known].sum()
        of_silence = 1.0 if self._unnamed.any() else n_labels / (n_labels + SILENCE_LABELS)
        unlabeled = self._unlabeled * np.where(self._silent, of_silence, 1.0)
        return np.where(self.labels.known, self.weights, unlabeled * _capped(unlabeled.sum() / self.votes.n_classes))


def _capped(rows_a_class: np.ndarray) -> np.ndarray:
    """The weight of each of so many unlabeled rows."""
    return ROWS_A_CLASS / np.maximum(rows_a_class, ROWS_A_CLASS)


def _dependence(counts: np.ndarray) -> np.ndarray:
    """For each source, the share of the differences between its answer rates by class that chance does not explain."""
    seen = counts.sum(1)
    answered = counts[:, :-1].sum(1)
    rate = answered.sum(1, keepdims=True) / (seen.sum(1, keepdims=True) + 1e-9)
    chi_square = np.sum(np.square(answered - rate * seen) / (seen * rate * (1 - rate) + 1e-6), axis=1)
    by_chance = BY_CHANCE * (counts.shape[2] - 1)
    return 1 - np.square(by_chance / np.maximum(chi_square, by_chance))  # squared, as each EM step shrinks again


def _with_evener_rates(table: np.ndarray, shares: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Which rows a crowd worker happened to get says nothing, and many such accidents would add up."""
    rates = table[:, :-1].sum(1, keepdims=True)
    overall = (rates @ shares)[..., None]
    evener = overall + kept[:, None, None] * (rates - overall)
    return np.concatenate([table[:, :-1] * evener / rates, np.maximum(1 - evener, 1e-12)], axis=1)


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


def _roots(model: LabelModel) -> State:
    """Square roots: a step in them stays a probability, and entries that hardly matter hardly move."""
    return [np.sqrt(model.shares), np.sqrt(model.table)]


def _from_roots(shares: np.ndarray, table: np.ndarray, copied: np.ndarray) -> LabelModel:
    shares = np.square(shares) + 1e-100
    table = np.square(table) + 1e-100
    return LabelModel(shares / shares.sum(), table / table.sum(1, keepdims=True), copied)
