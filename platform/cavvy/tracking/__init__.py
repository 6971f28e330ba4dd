"""Copying runs from the store to trackers, while they train or afterwards."""
