"""Moves a study between installations as one file, and divides it into shards that join again."""
