"""Checks of a program against NumPyro, against its rows and against a saved fit."""
