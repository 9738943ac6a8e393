"""NumPyro program -> densities and structure. Only this package touches NumPyro's handlers."""
