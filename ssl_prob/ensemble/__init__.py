"""The model "auto": several programs on learned features, weighed on held-out labels."""
