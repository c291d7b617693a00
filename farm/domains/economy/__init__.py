"""The real-business-cycle economy: consumers, firms and a government."""
