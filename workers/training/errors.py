"""The failure that training reports to its user."""


class TrainingError(Exception):
    """The job cannot run. The message says why, and what to do about it."""
