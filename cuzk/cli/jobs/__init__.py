"""Commands that queue jobs and follow them."""
