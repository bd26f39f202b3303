"""The only FAISS: rows of unit vectors, the search for the nearest, and their file on disk."""
