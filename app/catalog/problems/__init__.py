"""A user's `Problem`: its examples, and a trial of its parts. These files import torch."""
