"""NVIDIA cards: driving one, and compiling and shaping its kernels."""
