"""Commands that report on past jobs."""
