"""Makes other people's text safe for a terminal."""


def printable(text: str) -> str:
    """Spells out control codes, line breaks and changes of direction as escapes."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
