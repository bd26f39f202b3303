"""The tuned numbers of the decision and of its folds. `benchmarks.decisions` measures them."""

# The p-value

TAIL_SHARE = 0.15
"""The share of the strangers' leads to which the tail is fitted. Less is noisier."""
TAIL_FREEDOM = 8
"""The tail's degrees of freedom for each identity in it. Fewer make it heavier."""
LONE_TAIL_FREEDOM = 1
"""The same where no right match can be held out, so the tail alone must allow for a look-alike."""
LOOK_ALIKE = 0.5
"""How far an unseen look-alike's lead is taken to lie from a stranger's towards a right match's."""
COHESION_OFFSET = 0.6
"""How much higher strangers score against an identity, per unit of its cohesion."""
POOL_DISCOUNT = 0.5
"""The power of their mean's length by which the score of several probes is multiplied."""

# Doubtful or unknown

PLAUSIBLE_RISK = 0.3
"""A match is never unknown if no more strangers than this reach its lead, or its score."""
RIGHT_BUT_UNKNOWN = 0.04
"""The share of held-out right matches that may be unknown, if that takes a higher limit."""
NOISE_MARGIN = 0.05
"""In a gallery with no strangers, a match is unknown unless its z is this far above noise's."""

# The test of an identity's own spread

FEWEST_IDENTITIES = 6
"""With fewer, too few can be held out as strangers, and this test decides."""
OUTLIER = 3.2
"""It also decides for an identity that is this many robust deviations tighter or more remote."""
LEAST_DEVIATIONS = ((0.12, 0.25), (0.06, 0.07))
"""Floors for the deviations of those two traits, outright and per unit of the median cohesion,
since a few identities may agree by chance."""
HULL_RIDGE = 0.3
"""In units of the samples' mean variance along their principal axes."""
HULL_LIMIT = 0.81
"""The largest distance that is accepted at a rate of 1% among five, in units of the spread."""
HULL_LIMIT_PER_DECADE = 0.06
"""It falls by this much for each tenth of the rate per identity."""

# Labels that look wrong

LIKE_A_RIGHT_MATCH = 0.7
"""A stranger this far of the way to a typical right match, and an outlier, has a wrong label."""
MOST_SUSPECTS = 0.1
"""If a larger share of the strangers look so, that is what the population is like."""

# Sittings and selection

SITTING_GAP = 8 * 3600
"""Seconds. A longer pause between two of an identity's photos, such as a night, ends a sitting."""
NEAR_COPY_OF_PICTURE = 0.18
"""The frames of a burst have sketches this near, at a contrast of 1."""
NEAR_COPY = 0.25
"""The same for descriptors, as a share of the largest distance within a typical identity."""
SOFTNESS = 0.5
"""The scale of the soft accuracy, in deviations of the margins. Less is nearer to plain rank-1."""
