"""The code on the page about pictures runs, and its images are there and small."""

import re

from manual import ROOT, blocks


def test_the_page_on_pictures_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "".join(blocks("docs/pictures.md", "python"))
    exec(code, {})
    saved = re.findall(r'savefig\("(.*?)"\)', code)
    assert saved
    assert all((tmp_path / name).stat().st_size > 5000 for name in saved)


def test_the_manuals_pictures_are_small():
    sizes = [path.stat().st_size for path in (ROOT / "docs/pictures").glob("*.png")]
    assert 0 < max(sizes) < 150_000
