"""Commands that say what has happened."""
