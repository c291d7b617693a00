"""CleanRL's saved models: which script wrote one, and that script's network."""
