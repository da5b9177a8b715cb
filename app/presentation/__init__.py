"""Results as plain text. The pages, the terminal and the exports only lay it out and escape it."""
