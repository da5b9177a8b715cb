"""The process that trains. It reports to its supervisor, and knows no database."""
