"""HTTP, storage and analysis. Starts without importing torch."""
