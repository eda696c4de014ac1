// Tables: their downloads, and their shape on a narrow screen.

function heatDrawing(figure) {
  const [[corner, ...header], ...rows] = all("tr", figure).map((row) => [...row.cells]);
  const colour = (written) => `#${hex(written.match(/\d+/g).slice(0, 3).map(Number))}`;
  const parts = (cell) => all("b, small", cell).filter((each) => each.textContent).map((each) => [each.textContent, each.matches("b") ? 12 : 8.5]);
  const cells = rows.flatMap((row) => row.slice(1));
  const across = 12 + Math.max(72, ...cells.flatMap(parts).map((part) => textWidth(...part)));
  const names = rows.map((row) => wrapped(row[0].textContent, 10, 150));
  const down = Math.max(14 + 12 * Math.max(...cells.map((cell) => parts(cell).length)), ...names.map((lines) => 6 + 12.5 * lines.length));
  const axes = corner.textContent.split(/(?<=↓) /).filter(Boolean);
  const left = 20 + Math.max(...axes.map((line) => textWidth(line, 8.5)), ...names.flat().map((line) => textWidth(line, 10)));
  const width = Math.max(320, left + across * header.length + 10);
  const title = wrapped(figure.querySelector("figcaption b").textContent, 12, width - 20);
  const headings = header.map((cell) => wrapped(cell.textContent, 10, across - 4));
  const top = 16 + 15 * title.length + 12.5 * Math.max(axes.length, ...headings.map((lines) => lines.length));
  const shapes = [...textLines(title, [10, 19], 12), ...textLines(axes.toReversed(), [left - 8, top - 16], 8.5, { anchor: 1, fill: AXIS_TEXT })];
  for (const [at, lines] of headings.entries()) shapes.push(...textLines(lines, [left + across * (at + 0.5), top + 7 - 12.5 * lines.length], 10, { anchor: 0.5 }));
  for (const [y, [, ...own]] of rows.entries()) {
    const middle = top + down * (y + 0.5);
    shapes.push(...textLines(names[y], [left - 8, middle + 9.5 - 6.25 * names[y].length], 10, { anchor: 1 }));
    for (const [x, cell] of own.entries()) {
      if (!cell.style.backgroundColor) continue;
      shapes.push({ points: corners([left + across * x + 1, top + down * y + 1, across - 2, down - 2]), fill: colour(cell.style.backgroundColor) });
      const place = (at) => [left + across * (x + 0.5), middle + 10 - 6 * parts(cell).length + 12 * at];
      shapes.push(...parts(cell).map(([text, size], at) => ({ text, size, at: place(at), anchor: 0.5, fill: "#0f172a" })));
    }
  }
  const key = figure.dataset.key ? wrapped(figure.dataset.key, 8.5, width - 20) : [];
  const floor = top + down * rows.length;
  return { width, height: floor + 10 + 11 * key.length, shapes: [...shapes, ...textLines(key, [10, floor + 14], 8.5, { fill: AXIS_TEXT })] };
}

function startTable(figure) {
  const { name, csv, latex } = figure.dataset;
  offerDownloads(figure, name, { ...figureMakers(() => heatDrawing(figure)), CSV: () => csv, LaTeX: () => latex });
  const table = figure.querySelector("table");
  const caption = figure.querySelector("figcaption");
  const fit = () => {
    table.classList.remove("folded");
    table.classList.toggle("folded", table.offsetWidth > caption.offsetWidth + 1);
  };
  // The caption has the card's width, and folding the table does not resize it.
  new ResizeObserver(fit).observe(caption);
  followers.push(() => caption.offsetWidth && fit());
}
