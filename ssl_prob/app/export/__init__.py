"""Give the user's file back with its labels."""

from ssl_prob.app.export.files import SUFFIXES, export_bytes, usual_suffix

__all__ = ["SUFFIXES", "export_bytes", "usual_suffix"]
