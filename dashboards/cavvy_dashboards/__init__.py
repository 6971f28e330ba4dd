"""Streamlit pages. Queries and statistics come from `cavvy.results`.

What is exported here is for the pages that plugins add.
"""

from cavvy_dashboards.elements import table
from cavvy_dashboards.login import user

__all__ = ["table", "user"]
