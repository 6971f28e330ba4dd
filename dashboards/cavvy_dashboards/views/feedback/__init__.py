"""The Feedback page."""

from cavvy_dashboards.views.feedback.giving import page

__all__ = ["page"]
