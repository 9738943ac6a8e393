"""Fit the built-in members of "auto" in NumPy, all folds at once.

They have few labels and are fitted again after every answer, so compiling and dispatching would be nearly all of the
cost. tests/ensemble/test_member_solvers.py holds each solver to what `sp.fit` gives for the same program.
"""
