"""Putting measured tables into the docs."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def replace_block(page: str, name: str, content: str) -> None:
    """Rewrite what lies between `<!-- name -->` and `<!-- end -->`."""
    path, block = DOCS / page, re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    text, found = block.subn(lambda _: content, path.read_text(encoding="utf-8"), count=1)
    if not found:
        raise ValueError(f"{path} has no block named {name}")
    path.write_text(text, encoding="utf-8")
