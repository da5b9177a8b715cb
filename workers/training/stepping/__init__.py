"""One training step, written once, and run eagerly or recorded and replayed."""
