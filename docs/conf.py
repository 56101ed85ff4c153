"""Builds the manual as a site: ``sphinx-build -W --keep-going docs out/site``.

The pages are written for GitHub. The hooks below make the same text work here.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from sphinx.addnodes import pending_xref

import sciuq

DOCS = Path(__file__).resolve().parent
STAND_INS = {"overview": DOCS.parent / "README.md", "contributing": DOCS.parent / "CONTRIBUTING.md"}
"""Sphinx reads only this folder, so each of these pages takes its text from a file above it."""
FENCE_OR_LINK = re.compile(r"^```.*?^```|(!?)\[([^\[\]]*)\]\(([^)#:\s]+)(#[^)]*)?\)", re.M | re.S)

project = "sciuq"
author = "The sciuq developers"
copyright = f"2026, {author}"
release = sciuq.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = f"sciuq {release}"

myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 6

default_role = "py:obj"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"


def read_page(app, name, source):
    page = DOCS / f"{name}.md"
    origin = STAND_INS.get(name, page)
    if origin != page:
        app.env.note_dependency(origin)
        title, body = source[0].partition("\n")[0], origin.read_text("utf-8").partition("\n")[2]
        source[0] = f"{title}\n{body}"
    if name == "api/command-line":
        app.env.note_dependency(Path(sciuq.__file__).with_name("cli.py"))
        source[0] += "\n" + commands()
    source[0] = FENCE_OR_LINK.sub(lambda link: relinked(link, origin, page), source[0])


def relinked(link, origin, page):
    """A link from ``origin``, as ``page`` needs it. MyST copies any file that is no page to the site."""
    image, text, path, anchor = link.groups("")
    if not path:
        return link[0]
    target = (origin.parent / path).resolve()
    if target.is_dir():  # The site has no listings of folders.
        return text
    target = {file: DOCS / f"{name}.md" for name, file in STAND_INS.items()}.get(target, target)
    return f"{image}[{text}]({Path(os.path.relpath(target, page.parent)).as_posix()}{anchor})"


def commands():
    """Typer's own reference, from the first command on."""
    command = [sys.executable, "-X", "utf8", "-m", "typer", "sciuq.cli", "utils", "docs"]
    text = subprocess.check_output([*command, "--name", "sciuq"], encoding="utf-8")
    return text[text.index("\n## ") :]


def prefer_near_names(app, doctree):
    """In a docstring of `Forecaster`, `calibrate` is its method. A name may also omit its module."""
    for node in doctree.findall(pending_xref):
        if node.get("refdomain") == "py":
            node["refspecific"] = True


def setup(app):
    app.connect("source-read", read_page)
    app.connect("doctree-read", prefer_near_names)
