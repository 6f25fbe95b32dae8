"""Slurm's compressed host lists, such as `gpu[08-11,15],rack[1-2]-node[1-4]`."""

import itertools
import math
import re

# A slip such as gpu[1-9999999999] must not fill the memory.
_MAX_HOSTS = 1 << 20

_ENTRY = r"(?:[\w.:-]|\[[^\[\]]*\])+"


def expand(hostlist: str) -> list[str]:
    """The hosts in Slurm's order. Raises ValueError, with the reason, if the list is malformed."""
    if not re.fullmatch(rf"{_ENTRY}(?:[,\s]+{_ENTRY})*", hostlist):
        raise ValueError("it should look like gpu[01-04,07],big1")
    hosts: list[str] = []
    for entry in re.findall(_ENTRY, hostlist):
        pieces = re.split(r"\[(.*?)\]", entry, flags=re.DOTALL)  # text, ranges, text, ...
        choices = [_numbers(piece) if index % 2 else [piece] for index, piece in enumerate(pieces)]
        _check_size(len(hosts) + math.prod(map(len, choices)))
        hosts += map("".join, itertools.product(*choices))
    return hosts


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for span in ranges.split(","):
        bounds = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", span)
        if not bounds or (last := int(bounds[2] or bounds[1])) < (first := int(bounds[1])):
            raise ValueError(f"{span!r} is neither a number nor a rising range")
        _check_size(len(numbers) + last - first + 1)
        # The lower bound sets the padding: [08-10] is 08, 09, 10 and [8-10] is 8, 9, 10.
        numbers += (str(number).zfill(len(bounds[1])) for number in range(first, last + 1))
    return numbers


def _check_size(count: int) -> None:
    if count > _MAX_HOSTS:
        raise ValueError(f"it names more than {_MAX_HOSTS} hosts")
