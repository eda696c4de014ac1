"""What the browser tests do to a page, and measure of it."""

import io
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

_TEXTS = """
const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), texts = [];
while (walker.nextNode()) {
  const node = walker.currentNode;
  const parent = node.parentElement;
  if (node.data.trim() && parent.checkVisibility() && !parent.closest("select")) texts.push(node);
}
const ancestry = (node) => (node ? [node, ...ancestry(node.parentElement)] : []);
"""
CLIPPED = f"""() => {{ {_TEXTS}
  const isCut = (node) => {{
    const range = document.createRange();
    range.selectNode(node);
    const {{ left, right }} = range.getBoundingClientRect();
    const frames = ancestry(node.parentElement).filter((each) => each.matches("html, .card, td, th"));
    const hanging = node.parentElement.matches("pre") ? 8 : 1; // A space at the end of a line may hang over.
    const boxes = frames.map((each) => each.getBoundingClientRect());
    return boxes.some((box) => left < box.left - 1 || right > box.right + hanging);
  }};
  return texts.filter(isCut).map((node) => node.data);
}}"""
"""The texts that leave their cell, their card or the screen."""
FAINT = f"""() => {{ {_TEXTS}
  const parts = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const linear = (part) => (part <= 10 ? part / 3294 : ((part / 255 + 0.055) / 1.055) ** 2.4);
  const luminance = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const isFaint = (node) => {{
    const styles = ancestry(node.parentElement).map((each) => getComputedStyle(each));
    const ground = styles.map((style) => parts(style.backgroundColor)).find((colour) => colour[3] !== 0);
    const ratio = luminance(ground) / luminance(parts(styles[0].color));
    return Math.max(ratio, 1 / ratio) < 4.5 || styles.some((style) => style.opacity !== "1");
  }};
  return texts.filter(isFaint).map((node) => node.data);
}}"""
"""The texts whose contrast, by WCAG's formula, is under 4.5."""


@contextmanager
def opened(browser, path, address="", width=1280, **options):
    """Fails on any console message, sideways scroll, or request for other than a page on this disk."""
    page, faults = browser.new_page(viewport={"width": width, "height": 900}, **options), []
    page.set_default_timeout(20_000)
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("request", lambda r: (r.is_navigation_request() and r.url.startswith("file:")) or faults.append(r.url))
    try:
        page.goto(Path(path).absolute().as_uri() + address)
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert (faults, page.locator("img").count()) == ([], 0), faults
    finally:
        page.close()


def figure(page, title):
    return page.locator("figure:visible").filter(has=page.locator("figcaption").get_by_text(title, exact=True)).first


def downloaded(card, kind):
    """The file is saved in the current folder, under the name that the page gave it."""
    with card.page.expect_download() as download:
        card.locator(f"[data-format={kind}]").click()
    download.value.save_as(path := Path(download.value.suggested_filename))
    return path


def pixels_of(colour, picture):
    """The row and the column of each pixel in a PNG picture that is about this colour."""
    image = np.asarray(Image.open(io.BytesIO(picture)).convert("RGB"), dtype=int)
    return np.argwhere((abs(image - list(bytes.fromhex(colour[1:]))) < 45).all(axis=2))
