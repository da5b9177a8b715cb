"""Epochs that other tools logged."""
