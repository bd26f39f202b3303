"""Pretrained networks. Their output is the prepared input, with a thumbnail beside it."""
