"""The labeling loop behind the command line: a table in, a work folder out."""
