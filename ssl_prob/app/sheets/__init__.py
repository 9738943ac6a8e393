"""The tables that people answer in."""
