"""Commands that prove samples in order to time them."""
