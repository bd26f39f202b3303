"""The Model Hierarchical Tree (MHT): local subspaces for the cells of a gallery."""
