"""Commands that make or check one proof, and wait for it."""
