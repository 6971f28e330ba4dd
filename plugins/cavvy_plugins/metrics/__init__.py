"""The built-in metric processors."""
