"""What the API answers and the dashboard shows: response models, and how each is read."""
