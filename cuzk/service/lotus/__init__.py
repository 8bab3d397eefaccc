"""Joining a lotus-miner as a sealing worker, through Lotus's own worker API."""
