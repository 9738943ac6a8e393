"""The types of label, and what is known of a row's label as a likelihood."""
