"""Everything that is fitted to a gallery. Arrays in, arrays out; identities are integer labels.

Linear algebra here is NumPy's alone: SciPy brings a second BLAS, and their threads spin against
each other.
"""
