"""Follows a job through its life: resolves, queues, routes, judges and reads it."""
