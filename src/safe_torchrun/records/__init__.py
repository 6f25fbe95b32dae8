"""What the other packages pass to each other. Imports point here, never away."""
