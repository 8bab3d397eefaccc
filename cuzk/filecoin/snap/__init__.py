"""SnapDeals: the proof that an empty sector was updated with data."""
