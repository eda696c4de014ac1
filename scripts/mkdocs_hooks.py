"""Make the built manual behave as its Markdown does on GitHub.

Headings get GitHub's anchors, and each file outside docs/ that a page links to is added to the site under files/.
"""

import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page
from pygments.formatters import HtmlFormatter

_LINK = re.compile(r"(?<=\]\()(?!\w+:|/)[^)#\s]+(?=[)#])")
_DOWNLOADS = (".ipynb", ".png", ".svg", ".pdf", ".parquet", ".xlsx")
# The theme would keep each cell of a table on one line, and is too narrow for 120 columns of code.
_STYLE = """\
.wy-table-responsive table td, .wy-table-responsive table th { white-space: normal; }
.wy-nav-content { max-width: 1000px; }
.rst-content code { color: inherit; }
"""


def github_slugs() -> Callable[..., str]:
    """Return a function that turns each of one page's headings into its anchor. A repeat gets -1, -2 and so on."""
    seen = Counter[str]()

    def slug(heading: str, separator: str = "-") -> str:
        text = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", separator)
        seen[text] += 1
        return text if seen[text] == 1 else f"{text}-{seen[text] - 1}"

    return slug


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    config.mdx_configs["toc"]["slugify"] = github_slugs()
    return markdown


def on_files(files: Files, config: MkDocsConfig) -> Files:
    docs = Path(config.docs_dir).resolve()
    root, added = docs.parent, set[Path]()

    def address(path: Path) -> str:
        if path.is_relative_to(docs):
            return path.relative_to(docs).as_posix()
        return f"files/{path.relative_to(root).as_posix()}" + ".md" * (path.suffix not in (".md", *_DOWNLOADS))

    def relinked(text: str, folder: Path, page: str) -> str:
        def link(found: re.Match[str]) -> str:
            target = (folder / found[0]).resolve()
            if not (target.exists() and target.is_relative_to(root)):
                return found[0]  # MkDocs reports it.
            if not target.is_relative_to(docs) and target not in added:
                add(target)
            return os.path.relpath(address(target), Path(page).parent)

        return _LINK.sub(link, text)

    def add(path: Path) -> None:
        added.add(path)
        page, title = address(path), f"# `{path.relative_to(root)}`\n\n"
        content: str | bytes
        if path.is_dir():
            names = sorted(each.name for each in path.iterdir() if not each.name.startswith((".", "__pycache__")))
            content = relinked(title + "".join(f"- [`{name}`]({name})\n" for name in names), path, page)
        elif path.suffix == ".md":
            content = relinked(path.read_text(), path.parent, page)
        elif path.suffix in _DOWNLOADS:
            content = path.read_bytes()
        else:
            content = f"{title}`````{path.suffix[1:]}\n{path.read_text().rstrip()}\n`````\n"
        files.append(File.generated(config, page, content=content, inclusion=InclusionLevel.NOT_IN_NAV))

    for file in files.documentation_pages():
        file.content_string = relinked(file.content_string, (docs / file.src_uri).parent, file.src_uri)
    style = _STYLE + HtmlFormatter().get_style_defs(".highlight")
    files.append(File.generated(config, "manual.css", content=style))
    return files
