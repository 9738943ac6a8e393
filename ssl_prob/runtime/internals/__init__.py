"""Every use of what JAX and NumPyro do not promise to keep. tests/test_internals.py says which one an upgrade broke."""
