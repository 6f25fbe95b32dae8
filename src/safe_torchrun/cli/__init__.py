"""The three commands: read options, call, print."""
