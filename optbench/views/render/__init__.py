"""Renders a table or a chart for each medium."""
