"""Dice distributions, by Monte Carlo."""
