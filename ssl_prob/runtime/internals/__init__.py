"""Every use of what JAX and NumPyro do not promise to keep. Its tests say which one an upgrade broke."""
