"""Loads a data set onto the device, and cuts it into batches."""
