"""Every policy against every other, in every seating of a game."""
