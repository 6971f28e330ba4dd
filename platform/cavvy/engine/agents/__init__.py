"""An agent with its parts, built from settings, and saved weights that are ready to act."""
