"""The commands, their work folder, and the page."""
