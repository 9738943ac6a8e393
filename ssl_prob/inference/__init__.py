"""Estimators and selection, on matrices and class indices."""
