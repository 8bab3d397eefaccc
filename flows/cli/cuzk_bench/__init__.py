"""The commands of cuzk-bench."""
