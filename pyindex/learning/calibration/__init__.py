"""Calibration: the evidence by which a match is known, doubtful or unknown.

`tails` models how well strangers score, and `own_spread` tests a match where no stranger could be
observed. `suspects` finds labels that would mislead both. `fitting` gathers it all from the folds.
Scores are handled as Fisher's z, their artanh, which has no ceiling for a tail to run into.
"""
