"""Reads a user's table: `cells` splits its text, `columns` reads them, `targets` picks one."""
