"""The Prefect tasks: one for each stage of a proof, and one for users' own flows."""
