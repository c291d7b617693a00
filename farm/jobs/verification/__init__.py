"""A run checks itself: stored rows are played again, alone and in another process, and compared."""
