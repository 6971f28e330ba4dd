"""The built-in buffers."""
