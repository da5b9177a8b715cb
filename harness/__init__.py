"""Real services, workers, databases and browsers, and simulations, for tests and benchmarks."""
