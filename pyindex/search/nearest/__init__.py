"""Exact and approximate nearest-neighbour search over unit vectors."""
