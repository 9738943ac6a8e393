"""Fisher information, and the risks that follow from it."""
