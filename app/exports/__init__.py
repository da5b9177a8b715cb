"""Results as CSV, Markdown and LaTeX. `wording` and `ranked` also serve the command line."""
