"""Checks our proofs against Filecoin's reference verifier. For development only: it needs Rust."""
