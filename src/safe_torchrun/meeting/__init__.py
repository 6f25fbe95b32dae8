"""How the nodes find each other on the master port and agree on each step."""
