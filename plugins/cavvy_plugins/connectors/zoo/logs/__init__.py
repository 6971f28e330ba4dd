"""The Zoo's log folders, read as runs."""
