"""What any of farm's processes knows of itself: its limits, its signs of life, and how it ends."""
