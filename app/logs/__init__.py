"""Reads the logs of other tools as epochs, so that they can be diagnosed like jobs."""
