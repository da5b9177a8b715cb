"""From the summaries of a board's jobs to scores, intervals and ranks."""
