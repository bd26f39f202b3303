"""The public `Index`, and the functions that make and open one. They only coordinate."""
