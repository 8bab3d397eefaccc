"""What `cuzk doctor` finds out about a host."""
