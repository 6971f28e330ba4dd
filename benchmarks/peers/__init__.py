"""The other libraries' side of a benchmark. Most run as processes of their own."""
