"""The catalogue of failure signatures, and the choice of a root cause."""
