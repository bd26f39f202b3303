"""Calibration: the evidence by which a match is known, doubtful or unknown.

`fitting` makes the table of held-out results, and `rule` turns it into p-values. `own_spread` tests
a match where no stranger like it could be held out, and `suspects` finds labels that look wrong.
Scores are handled as Fisher's z, their artanh, which has no ceiling for a tail to run into.
"""
