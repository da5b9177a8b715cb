"""Follows a study through its life: plans, searches, extends and reads it."""
