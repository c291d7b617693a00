"""Policies: their formats, and the runtimes that compute their actions."""
