"""What to say about a word that we do not know."""

from collections.abc import Iterable


def suggest(word: str, valid: Iterable[str]) -> str:
    """A sentence with the nearest valid word, or with all of them if none is near."""
    import difflib  # only a mistake pays for this import

    choices = list(valid)
    if nearest := difflib.get_close_matches(word.lower().replace("_", "-"), choices, n=1):
        return f"Did you mean {nearest[0]}?"
    return f"Choose from {', '.join(choices)}."
