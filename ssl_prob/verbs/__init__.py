"""The public verbs: they read the user's data, call the numerical code, and explain the result."""
