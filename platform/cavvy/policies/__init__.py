"""Finding, loading, playing and exporting finished policies."""
