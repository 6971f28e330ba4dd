"""Multi-agent environments: their wrappers, and copies of them as one batch."""
