"""The advice in words and pictures."""
