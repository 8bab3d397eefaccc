"""Proof of spacetime: WindowPoSt and WinningPoSt."""
