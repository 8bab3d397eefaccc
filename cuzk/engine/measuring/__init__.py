"""Measuring a device, tuning it, and forecasting proofs from its rates."""
