"""Applications of farm. They register with the engine by name, and it never imports them."""
