"""Turns the summaries of a board's jobs into scores, intervals and ranks."""
