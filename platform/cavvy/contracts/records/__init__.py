"""The data that plugins are given, and that they hand back."""
