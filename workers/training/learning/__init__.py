"""A model with its optimizer: its gradients, its updates and its scores."""
