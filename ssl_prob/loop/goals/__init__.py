"""A goal is a module that says how to fill a batch, whether to stop, and whether skipped rows stand in the way."""

from ssl_prob.loop.goals import classify, count, find
from ssl_prob.loop.goals.base import Goal

GOALS: dict[str, Goal] = {"classify": classify, "count": count, "find": find}
