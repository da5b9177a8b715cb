"""Results as CSV, Markdown and LaTeX."""
