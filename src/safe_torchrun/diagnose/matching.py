"""Which signature a line has. There are no regular expressions in the table, so no line is slow."""

import re
from collections.abc import Container
from functools import cache

from safe_torchrun.diagnose.catalogue import CATALOGUE
from safe_torchrun.diagnose.signature import Signature, Weight

# The most that a `*` stands for. A longer gap would join unrelated messages in a log pasted as one line.
_GAP = 300

_IGNORED = str.maketrans("", "", " \t\xa0'\"`\\\u2018\u2019\u201c\u201d")

Pieces = tuple[str, ...]


def match(line: str, clues: Container[str] = ()) -> Signature | None:
    """The heaviest signature that fits. `clues` names the benign signatures seen so far."""
    lowered = line.lower()
    index = _index()
    keywords = index.keys() & _words(lowered)
    if not keywords:
        return None
    text = lowered.translate(_IGNORED)
    rows = {row for word in keywords for row, pieces in index[word] if _contains(text, pieces)}
    fitting = [
        signature
        for signature in (CATALOGUE[row] for row in sorted(rows))
        if (signature.after is None or signature.after in clues)
        and not any(_contains(text, _pieces(spelling)) for spelling in signature.unless)
    ]
    return max(fitting, key=_precedence, default=None)


def _precedence(signature: Signature) -> tuple[bool, Weight]:
    # A tentative signature is a wide net, so even a benign one knows the line better.
    return not signature.tentative, signature.weight


def locate(line: str, signature: Signature) -> int:
    """Roughly where in a long line the signature is."""
    lowered = line.lower()
    text = lowered.translate(_IGNORED)
    for spelling in signature.spellings:
        if _contains(text, _pieces(spelling)):
            return max(lowered.find(_keyword(spelling)), 0)
    return 0


def _contains(text: str, pieces: Pieces) -> bool:
    first, *rest = pieces
    start = text.find(first)
    while start >= 0:
        end = start + len(first)
        for piece in rest:
            found = text.find(piece, end, end + _GAP + len(piece))
            if found < 0:
                break
            end = found + len(piece)
        else:
            return True
        start = text.find(first, start + 1)
    return False


@cache
def _index() -> dict[str, list[tuple[int, Pieces]]]:
    index: dict[str, list[tuple[int, Pieces]]] = {}
    for row, signature in enumerate(CATALOGUE):
        for spelling in signature.spellings:
            index.setdefault(_keyword(spelling), []).append((row, _pieces(spelling)))
    return index


@cache
def _pieces(spelling: str) -> Pieces:
    return tuple(spelling.lower().translate(_IGNORED).split("*"))


def _keyword(spelling: str) -> str:
    # In a line, "error" is usually the end of a class name rather than a word.
    return max(_words(spelling.lower()), key=lambda word: (word != "error", len(word)))


def _words(lowered: str) -> list[str]:
    return re.findall("[a-z]+", lowered)
