"""Users' text as a terminal, a page or a figure can show it."""

import re

_CONTROLS = re.compile(
    "[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """With escapes for the characters that a terminal would obey, or that XML cannot hold."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
