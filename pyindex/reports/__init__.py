"""Self-contained HTML pages: no scripts, and nothing loaded from elsewhere."""

from pyindex.reports.pages import evaluation_page, query_page

__all__ = ["evaluation_page", "query_page"]
