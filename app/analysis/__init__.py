"""Pure functions from recorded epochs to findings and rankings."""
