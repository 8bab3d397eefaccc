"""Commands that set a host up, examine it and run its service."""
