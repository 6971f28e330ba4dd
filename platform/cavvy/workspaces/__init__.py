"""Copying a workspace, and merging one into another."""
