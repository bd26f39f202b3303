"""The public `Index`: transactions, and keeping the store, the model and the search in step."""
