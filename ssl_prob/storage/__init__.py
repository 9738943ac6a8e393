"""Files: the tables that people bring, the sheets that they fill in, and saved models."""
