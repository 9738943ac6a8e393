"""Vectors for texts and images, from a pretrained model or a user's function."""
