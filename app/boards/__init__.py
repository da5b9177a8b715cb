"""The leaderboard: boards of finished jobs, and their curves."""
