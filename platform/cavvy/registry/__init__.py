"""Plugin hooks, discovery, and the resolution of names and settings."""
