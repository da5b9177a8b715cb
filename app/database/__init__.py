"""Holds the database's connections, its tables and the queue that is stored in it."""
