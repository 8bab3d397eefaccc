"""What a service does so that nobody need look at it: checks, alerts and delivery."""
