// Every text goes into the page as a text node.

const { groups, reloadSeconds } = JSON.parse(document.getElementById("data").textContent);
// Control characters, and those that reorder or hide text. Joiners stay, since some scripts are spelt with them.
const UNSEEN = /(?![\t\n\u200c\u200d])[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu;

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function visible(text) {
  const escape = (code) => (code < 256 ? `\\x${code.toString(16).padStart(2, "0")}` : `\\u${code.toString(16).padStart(4, "0")}`);
  return String(text).replace(UNSEEN, (character) => escape(character.codePointAt(0)));
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean).map((each) => (each instanceof Node ? each : visible(each))));
  return node;
}

// `makers` has a function for each format that the figure's buttons name.
function offerDownloads(figure, name, makers) {
  for (const button of all("[data-format]", figure)) {
    button.addEventListener("click", () => {
      const { format } = button.dataset;
      // Without the mark, Excel does not read a CSV file as UTF-8.
      const content = makers[format]();
      const mark = format === "CSV" && /[^\0-\x7f]/.test(content) ? "\ufeff" : "";
      const stem = name.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, 60).replace(/^-|-$/g, "") || "figure";
      const href = URL.createObjectURL(new Blob([mark, content], { type: "application/octet-stream" }));
      Object.assign(document.createElement("a"), { href, download: `${stem}.${format === "LaTeX" ? "tex" : format.toLowerCase()}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    });
  }
}
