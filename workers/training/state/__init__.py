"""Finds, saves and restores what a model and its optimizer hold."""
