"""The work folder: its log, and the files that are derived from it."""
