"""The resident prover: keys, memory and the queue in front of the devices."""
