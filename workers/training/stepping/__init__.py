"""Takes training steps, eagerly or by replaying a graph, and tries them out before a job starts."""
