"""Proving which interfaces connect the nodes."""
