"""Labeling in rounds: a log of events, the state that they fold to, and the goals. It knows no files but its own."""
