"""Reading, writing, importing and measuring datasets."""
