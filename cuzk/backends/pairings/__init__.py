"""What an aggregate needs of a device: pairings, their group, and vectors of points."""
