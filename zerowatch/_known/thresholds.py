"""The steps that a check takes before it can fire. The checks and the list of what was examined both read them."""

STREAK_STEPS = 5
UNREWARDED_STEPS = 100  # in RL, a batch whose rewards are all equal has no loss and no gradient
SPIKE_STEPS = 8  # before the spike
LOWEST_STEADY_LOSS = 0.01  # below it, or at 0 or less, ratios mean nothing: the losses of RL cross zero
BATCHES_COMPARED = 8
GRADIENT_STEPS = 5
UNUSED_STEPS = 64  # an expert may wait long for its first token
WARM_UP_STEPS = 2  # in which traces are recorded and memory is first touched
GROWTH_STEPS = 8  # after the warm-up
TRACED_STEPS = 4  # after those, to see where it grows
STRAGGLER_STEPS = 5
SLOWDOWN_STEPS = 6  # on each side
KL_STEPS = 20
HIGH_KL = 2  # for one token
FIRST_UPDATES = 3  # that are checked against what was asked
RISE_STEPS = 6  # to say that a loss ended above where it began
