"""From a user's X and y to a matrix and class indices: columns, words, and transforms learned without labels."""
