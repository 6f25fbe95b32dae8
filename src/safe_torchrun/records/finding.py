"""A line of output that means something."""

from safe_torchrun.records.record import record


@record
class Finding:
    signature: str  # a name in the catalogue
    line: str  # the evidence: one line, without colour codes, at most 500 characters
