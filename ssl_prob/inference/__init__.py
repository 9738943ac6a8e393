"""The objective, its solvers, posteriors, and the fit of one program."""
