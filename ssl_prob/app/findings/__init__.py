"""What the loop says about a dataset and its answers, as plain data. This is where a round needs JAX."""

from ssl_prob.app.findings.adviser import Adviser

__all__ = ["Adviser"]
