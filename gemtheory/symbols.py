"""Mathematical symbols, spelt out for streams that cannot carry them, such as a redirected one on Windows."""

import locale
import re
import sys
import unicodedata

_SPELT = {"−": "-", "–": "-", "…": "...", "×": "x", "·": "*", "±": "+/-", "²": "^2", "≤": "<=", "≥": ">=", "≈": "~"}
_SPELT |= {"ℓ": "l", "λ": "lambda", "Λ": "Lambda", "†": "!", "∞": "inf", "→": "->", "√": "sqrt"}
_SPELT |= {"\u0302": "_hat", "\u0304": "_bar"}


def writable(text: str) -> str:
    """`text` with "Gamma" for "Γ" and so on, wherever printing it could otherwise fail.

    `print` does not say where it writes, so this allows for standard output and for a file opened with no encoding.
    """
    if text.isascii():
        return text
    for encoding in {getattr(sys.stdout, "encoding", None) or "utf-8", locale.getpreferredencoding(False)}:
        text = "".join(character if character.encode(encoding, "ignore") else spelt(character) for character in text)
    return text


def spelt(character: str) -> str:
    """One character in ASCII."""
    if character in _SPELT:
        return _SPELT[character]
    greek = re.fullmatch(r"GREEK (CAPITAL|SMALL) LETTER (\w+)", unicodedata.name(character, ""))
    if greek:
        return greek[2].capitalize() if greek[1] == "CAPITAL" else greek[2].lower()
    return character.encode("ascii", "backslashreplace").decode()


class Writable:
    """A record whose fields may hold symbols, and which can be printed on any stream."""

    def __str__(self) -> str:
        return writable(repr(self))
