"""Reports are self-contained HTML pages, which run no scripts and load nothing from elsewhere."""

from pyindex.reports.pages import evaluation_page, query_page

__all__ = ["evaluation_page", "query_page"]
