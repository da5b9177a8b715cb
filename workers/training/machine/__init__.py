"""Describes and measures the machine that a job runs on."""
