"""The options of every job, and their schema. None of it imports torch."""
