"""Several tags a row. The tags share the batches and the draws, and each is otherwise a loop of two classes."""
