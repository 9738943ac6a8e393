"""A goal is a module that says how to fill a batch, whether to stop, and whether skipped rows stand in the way."""

from ssl_prob.loop.goals import classify, count, estimate, find, predict
from ssl_prob.loop.goals.base import Goal

GOALS: dict[str, Goal] = {"classify": classify, "count": count, "find": find, "predict": predict, "estimate": estimate}
FOR_NUMBERS = {"classify": "predict", "count": "estimate"}  # what a goal is called if the label is a number
