"""How the nodes find each other at the master port, and come to one decision there.

`coordinator` and the modules that it imports do no I/O. `chair` drives them, over `link`s that come
through the `door`; `search` is how a node finds that door, or opens its own.
"""
