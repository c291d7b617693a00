"""Chosen episodes of a run, played again and saved step by step."""
