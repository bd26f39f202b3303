"""Corpora, manifests and files become prepared inputs: a few named arrays, which are stored."""
