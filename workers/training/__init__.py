"""Trains one job, from its spec to its epochs. It needs no database and no queue."""
