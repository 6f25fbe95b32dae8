"""The launcher's process, its output, and this node's part in each attempt."""
