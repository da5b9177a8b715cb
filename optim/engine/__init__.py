"""Turns a rule and a set of tensors into work for the back ends."""
