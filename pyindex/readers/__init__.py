"""Readers turn an item, such as a file or an array, into its prepared input."""
