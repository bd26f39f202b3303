"""The query path: read, embed, retrieve, re-rank and decide."""
