"""How and where JAX runs: blocks of rows, sparse products, devices and compiling. Nothing here knows a model."""
