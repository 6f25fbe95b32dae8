"""The little code that runs inside other programs' interpreters. Standard library only."""
