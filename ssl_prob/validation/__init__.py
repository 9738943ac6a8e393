"""What held-out labels say about a fit: its accuracy, what unlabeled rows add, and when to stop."""
