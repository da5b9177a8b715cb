"""The database, its tables and the queue that lives in it."""
