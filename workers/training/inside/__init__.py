"""Looks inside a run: the norms of its tensors, and where they stopped being finite."""
