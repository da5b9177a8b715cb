"""Claims jobs, supervises a warm training child and records its epochs."""
