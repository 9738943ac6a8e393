"""Guesses of the label, from language models, rules or people, as evidence beside the true labels."""
