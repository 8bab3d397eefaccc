"""What the MSMs can be asked for."""

WINDOW_BITS = range(4, 25)
AFFINE_ROUNDS = range(7)
ADDER_WAVES = range(1, 17)
PLAIN_REDUCTION = range(2)
MOST_PATTERN_BITS = 16
"""How many assignments can share one pass over the bit wires' points."""
