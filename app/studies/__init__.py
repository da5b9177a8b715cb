"""A study's life: planned, searched, extended and read."""
