"""Finding, identifying and fetching key files."""
