"""The public functions. Each checks its input, calls the layers below, and words the result."""
