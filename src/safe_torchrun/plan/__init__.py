"""Pure functions from facts to a decision, a plan or a refusal. No I/O."""
