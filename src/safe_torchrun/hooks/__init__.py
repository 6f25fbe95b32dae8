"""The little code that runs inside other programs' interpreters, and how it gets there.

All but `environment` and `session` may run under any Python that torch 2.0 supports, with none of our
dependencies: they use the standard library and relative imports alone.
"""
