"""File names as text."""


def legible(text: str) -> str:
    """Spells out a file name's bytes that are not UTF-8, which JSON and databases refuse."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
