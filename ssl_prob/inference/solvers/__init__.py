"""Where a fit starts, and the algorithms that climb from there."""
