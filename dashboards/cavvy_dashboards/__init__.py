"""Streamlit pages. Queries and statistics come from `cavvy.results`."""
