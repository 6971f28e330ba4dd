"""The `imitation` library's demonstrations and policies."""
