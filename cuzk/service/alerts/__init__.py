"""Finding incidents, and telling the operator of them."""
