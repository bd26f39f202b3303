"""The transforms from descriptors to unit vectors: Lie-LPP and linear subspaces."""
