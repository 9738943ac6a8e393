"""What held-out and drawn labels show: counts, accuracy, the verdict, and when to stop."""
