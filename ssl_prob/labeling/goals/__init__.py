"""A goal is a module with `plan`, which says how to fill a batch, and `verdict`, which says whether to stop."""

from ssl_prob.labeling.goals import classify, count, find
from ssl_prob.labeling.goals.base import Goal

GOALS: dict[str, Goal] = {"classify": classify, "count": count, "find": find}
