"""Proposing identities among unlabelled samples: a metric, and average linkage under it."""
