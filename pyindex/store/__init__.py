"""The only SQL. It stores bytes and numbers, and knows nothing of what they mean."""
