"""Reading, detecting and layering profiles and options."""
