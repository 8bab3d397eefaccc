"""A Groth16 prover for Filecoin."""
