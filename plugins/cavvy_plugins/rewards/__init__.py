"""The built-in reward sources."""
