"""Random effects: sites outside the rows' plate that `integrate=` takes out of the likelihood."""
