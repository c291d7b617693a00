"""Evaluation: so many episodes of each policy."""
