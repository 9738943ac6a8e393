"""A loop's labels are classes or tags. This is all that differs between the two."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ssl_prob.features.encoder import Rows
from ssl_prob.features.labels import Targets, check_pairing
from ssl_prob.features.tags import check_tag_pairing
from ssl_prob.labeling import figures, loop_input
from ssl_prob.labeling.goals import GOALS
from ssl_prob.labeling.goals.base import Goal
from ssl_prob.labeling.history import History, Label
from ssl_prob.labeling.state import Aim, Data, state_of
from ssl_prob.labeling.status import Status
from ssl_prob.labeling.tags import goals as tag_goals
from ssl_prob.labeling.tags import loop_input as tag_input
from ssl_prob.labeling.tags import state as tag_state
from ssl_prob.labeling.tags import status as tag_status
from ssl_prob.labeling.tags.history import TagHistory


class Kind(NamedTuple):
    history: type[History]
    check_pairing: Callable[[Rows, Targets], None]
    with_first: Callable[[Any, Targets, Any], History]
    told: Callable[[Any, list[int], Any, Any, Label], History]
    state_of: Callable[[Aim, Any, Data, Any], Any]
    goals: Mapping[str, Goal]
    status: type[Status]
    accepted: Callable[[Any, float], np.ndarray]


CLASSES = Kind(
    History, check_pairing, loop_input.with_first, loop_input.told, state_of, GOALS, Status, figures.accepted
)
TAGS = Kind(
    TagHistory,
    check_tag_pairing,
    tag_input.with_first,
    tag_input.told,
    tag_state.state_of,
    tag_goals.GOALS,
    tag_status.TagsStatus,
    tag_status.accepted,
)
