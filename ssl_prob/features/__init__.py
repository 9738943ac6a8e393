"""From a user's X to a matrix: columns, words, and transforms learned without labels."""
