"""Pure functions from facts to a Decision, a Plan or a refusal.

Each node `describe`s itself. The coordinator `decide`s for all, from those descriptions and the
probes. Each node then `derive`s its own flags and variables from its share of the decision.
"""
