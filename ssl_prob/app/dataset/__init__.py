"""The user's file as ids, labels and features."""
