"""What a user meets in an editor: names, their docstrings, and the examples in those."""

import doctest
import inspect
import re
from importlib import import_module
from typing import Protocol

import numpy as np
import pytest
import torch
from helpers import REPOSITORY

import gemtheory as gt

NAMESPACES = [gt, gt.data, gt.models, gt.plots, gt.oracles, gt.learners]
PUBLIC = {f"{space.__name__}.{name}": getattr(space, name) for space in NAMESPACES for name in space.__all__}
WITH_EXAMPLES = [
    ".".join(path.relative_to(REPOSITORY).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((REPOSITORY / "gemtheory").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


def unexplained(thing):
    """The parameters that a docstring does not name. A class may leave those of its bases to them."""
    texts = (
        [vars(kind).get("__doc__") or "" for kind in thing.__mro__] if inspect.isclass(thing) else [thing.__doc__ or ""]
    )
    texts = [text for text in texts if not re.match(r"\w+\(", text)]  # what a dataclass writes for itself
    has_no_signature = inspect.isclass(thing) and (issubclass(thing, Exception) or Protocol in thing.__bases__)
    parameters = [] if has_no_signature else inspect.signature(thing).parameters
    return [name for name in parameters if not re.search(rf"\b{name}\b", " ".join(texts))]


def test_each_public_name_has_a_docstring_that_names_its_parameters():
    things = {name: thing for name, thing in PUBLIC.items() if callable(thing)}
    assert [name for name, thing in things.items() if not thing.__doc__ or re.match(r"\w+\(", thing.__doc__)] == []
    assert {name: missing for name, thing in things.items() if (missing := unexplained(thing))} == {}


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_in_docstrings_run(module, capsys):
    names = {"gt": gt, "np": np, "torch": torch}
    failed, tried = doctest.testmod(import_module(module), extraglobs=names, optionflags=doctest.ELLIPSIS)
    assert tried and not failed, capsys.readouterr().out
