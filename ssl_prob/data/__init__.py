"""Tables, text, labels and label sheets: everything between a user's data and a matrix."""
