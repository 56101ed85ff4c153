"""The messages that the page on troubleshooting quotes are still those of the source."""

import ast
import re

import pytest
from manual import ROOT

from sciuq import exceptions

PAGE = (ROOT / "docs/troubleshooting.md").read_text("utf-8")
ENTRIES = dict(
    re.findall(
        r"^### (.*)\n((?:(?!#).*\n)*)",
        PAGE.partition("\n## Symptoms without a message")[0],
        re.MULTILINE,
    )
)
"""From each quoted message to the text about it."""


def strings_in(source):
    """With wrapped lines joined, and … for each field of an f-string. Docstrings are left out."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            yield "".join(x.value if isinstance(x, ast.Constant) else "…" for x in node.values)
        elif isinstance(node, ast.Constant) and node not in docstrings:
            yield str(node.value)


def is_among(quote, strings):
    """Whether one of them has the quote's words, in order, with anything in place of each …."""
    words = (re.escape(part.strip()) for part in quote.split("…") if part.strip())
    return any(map(re.compile(".*".join(words), re.DOTALL).search, strings))


@pytest.fixture(scope="module")
def sources():
    texts = (file.read_text("utf-8") for file in (ROOT / "sciuq").rglob("*.py"))
    return {text: set(strings_in(text)) for text in texts}


def test_each_quoted_message_is_in_the_source(sources):
    assert len(ENTRIES) >= 40
    faults = []
    for quote, text in ENTRIES.items():
        holders = [code for code, own in sources.items() if is_among(quote, own)]
        if not holders:
            faults.append(f"No message says {quote!r}")
        for category in re.findall(r"`(\w+Warning)`", text):
            if not any(category in code for code in holders):
                faults.append(f"{quote!r} is no {category}")
    assert not faults


def test_a_reworded_message_is_noticed():
    source = '''
def check(count):
    """Too few starts: there are some."""
    raise ValueError(f"Too few cases: there are {count}, and "
                     "it takes 10.")
'''
    for quote, is_there in {
        "Too few cases: there are …, and it takes": True,
        "Too few starts: there are …": False,
        "it takes … Too few cases": False,
    }.items():
        assert is_among(quote, strings_in(source)) == is_there


def test_every_class_of_warning_is_listed():
    listed = re.findall(r"^\| `(\w+Warning)`", PAGE, re.MULTILINE)
    assert {*listed, "SciuqWarning"} == set(exceptions.__all__)
