"""A job's life: resolved, queued, routed, judged and read."""
