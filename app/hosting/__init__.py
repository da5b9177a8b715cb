"""Runs the API and its local workers on this machine."""
