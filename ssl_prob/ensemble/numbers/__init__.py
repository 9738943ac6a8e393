"""The model "auto" for labels that are numbers."""
