"""The members that read words keep out of a text whose words the labels do not show, as in another language.

Held-out labels cannot warn of such texts, since they are in the labels' own language.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ssl_prob.features.embedded import EmbeddedFeatures

SHARE = 0.5  # of the familiar words that a labeled text has on average


@dataclass(frozen=True, eq=False)
class Abstention:
    saved_as = "Abstention"

    members: tuple[int, ...]
    familiar: np.ndarray  # the columns of the words that a labeled text has
    least: float  # they abstain unless a larger share of a text's words is familiar

    def rows(self, x: Any) -> np.ndarray:
        return _familiar_share(x, self.familiar) <= self.least


def abstention_of(members: tuple[int, ...], features: EmbeddedFeatures, labeled: Any) -> Abstention:
    """To a `labeled` row itself, a word is familiar if another has it too."""
    words = features.positions()[2]
    texts = (labeled[:, words] > 0).sum(0)
    return Abstention(members, words[texts > 0], SHARE * float(_familiar_share(labeled, words[texts > 1]).mean()))


def _familiar_share(x: Any, familiar: np.ndarray) -> np.ndarray:
    return x[:, familiar].sum(1) / np.maximum(x[:, [-1]].sum(1), 1)
