"""Policies under many conditions, on the same seeds."""
