"""The manual as MkDocs builds it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import ROOT, write_yaml


def build(config):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "-f", config, "-d", Path("site").absolute()]
    return subprocess.run(command, capture_output=True, text=True)


def small_manual(pages):
    """Our configuration, with other pages. Only index.md is in the nav."""
    shutil.copytree(ROOT / "scripts", "project/scripts")
    for name, text in pages.items():
        Path("project", name).parent.mkdir(exist_ok=True)
        Path("project", name).write_text(text)
    return write_yaml("project/mkdocs.yml", yaml.safe_load((ROOT / "mkdocs.yml").read_text()) | {"nav": ["index.md"]})


def test_the_manual_builds_without_a_warning_and_can_be_searched():
    result = build(ROOT / "mkdocs.yml")
    assert result.returncode == 0, result.stderr
    assert "warning" not in result.stderr.lower()
    entries = json.loads(Path("site/search/search_index.json").read_text())["docs"]
    assert "reference/recipe.html#rollout" in [each["location"] for each in entries if "group_size" in each["text"]]


def test_anchors_are_githubs_and_links_may_leave_the_docs():
    index = "# Home\n\n## Weights & `a_b.c`\n\n## Same\n\n## Same\n\n[a](#weights--a_bc) [b](#same-1) [c](../extra/)"
    pages = {"docs/index.md": index, "extra/notes.md": "[back](../docs/index.md#same)", "extra/check.py": "x = '<b>'"}
    result = build(small_manual(pages))
    assert result.returncode == 0, result.stderr
    assert 'href="files/extra.html"' in Path("site/index.html").read_text()
    assert 'href="extra/check.py.html"' in Path("site/files/extra.html").read_text()
    assert 'href="../../index.html#same"' in Path("site/files/extra/notes.html").read_text()
    assert "&lt;b&gt;" in Path("site/files/extra/check.py.html").read_text()


@pytest.mark.parametrize("link", ["gone.md", "../gone.py", "../gone/", "#gone", "../NEWS.md#gone", None])
def test_a_broken_link_or_a_page_outside_the_nav_fails_the_build(link):
    pages = {"docs/index.md": f"[a]({link})"} if link else {"docs/index.md": "# Home", "docs/gone.md": "# Lost"}
    result = build(small_manual({"NEWS.md": "# News", **pages}))
    assert result.returncode == 1
    assert "gone" in result.stderr and "strict mode" in result.stdout
