"""Serves the HTTP interface, with one thin router per resource."""
