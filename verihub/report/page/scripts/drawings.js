// A drawing is `{ width, height, shapes }`, and is written as SVG or PDF. A shape is one of:
//   { points, fill }, a polygon;  { points, stroke, width }, a line;  { centre, radius, fill, stroke, width }, a dot;
//   { text, at, size, fill, anchor, upright }, where `anchor` runs from 0 (its start) to 1 (its end).
// Any but a text may have `clip`, a list of boxes [left, top, width, height] outside which it does not show.

const FONT = "Helvetica, Arial, sans-serif";
// Of Helvetica's characters from the space to the tilde, in thousandths of its size. Every reader of PDF has this font.
const WIDTHS = [
  278, 278, 355, 556, 556, 889, 667, 191, 333, 333, 389, 584, 278, 333, 278, 278, 556, 556, 556, 556, 556, 556, 556, 556,
  556, 556, 278, 278, 584, 584, 584, 556, 1015, 667, 667, 722, 722, 667, 611, 778, 722, 278, 500, 667, 556, 833, 722, 778,
  667, 778, 722, 667, 611, 722, 667, 944, 667, 667, 611, 278, 278, 278, 469, 556, 333, 556, 556, 500, 556, 556, 278, 556,
  556, 222, 222, 500, 222, 833, 556, 556, 556, 556, 333, 500, 278, 556, 500, 722, 500, 500, 500, 334, 260, 334, 584,
];
const PIXELS_IN_A_POINT = 8;
const ruler = document.createElement("canvas").getContext("2d");

const isLatin = (text) => /^[ -~\xa0-\xff]*$/.test(text);
const brief = (number) => String(Math.round(number * 100) / 100);
const corners = ([left, top, width, height]) => [[left, top], [left + width, top], [left + width, top + height], [left, top + height]];
const helveticaWidth = (text, size) => [...text].reduce((sum, each) => sum + (WIDTHS[each.charCodeAt(0) - 32] ?? 611), 0) * (size / 1000);

// Enough for Helvetica, and for the font that stands in for it here.
function textWidth(text, size) {
  ruler.font = `${size}px ${FONT}`;
  return Math.max(ruler.measureText(text).width, isLatin(text) ? helveticaWidth(text, size) : 0);
}

// Lines break after a space or a slash, and inside a word only if it is too long for a line.
function wrapped(text, size, width) {
  const lines = [""];
  for (const word of text.replace(/\s+/g, " ").split(/(?<=[ /])/)) {
    for (const piece of textWidth(word.trimEnd(), size) > width ? word : [word]) {
      if (lines.at(-1) && textWidth((lines.at(-1) + piece).trimEnd(), size) > width) lines.push("");
      lines[lines.length - 1] += piece;
    }
  }
  return lines.map((line) => line.trim());
}

const textLines = (lines, [x, y], size, more) => lines.map((text, at) => ({ text, at: [x, y + 1.25 * size * at], size, fill: "#0f172a", ...more }));

function paint(context, shapes) {
  for (const { points, centre, radius, fill, stroke, width, clip } of shapes) {
    context.save();
    if (clip) {
      context.beginPath();
      for (const box of clip) context.rect(...box);
      context.clip();
    }
    context.beginPath();
    if (centre) context.arc(...centre, radius, 0, 2 * Math.PI);
    else for (const point of points) context.lineTo(...point);
    Object.assign(context, { fillStyle: fill, strokeStyle: stroke, lineWidth: width, lineJoin: "round" });
    if (fill) context.fill();
    if (stroke) context.stroke();
    context.restore();
  }
}

function asSvg({ width, height, shapes }) {
  const node = (tag, attributes, ...children) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) if (value !== undefined) made.setAttribute(name, typeof value === "number" ? brief(value) : value);
    made.append(...children);
    return made;
  };
  const path = (points) => `M${points.map((point) => point.map(brief).join(" ")).join("L")}`;
  const svg = node("svg", { width: `${brief(width)}pt`, height: `${brief(height)}pt`, viewBox: `0 0 ${brief(width)} ${brief(height)}`, "font-family": FONT, "stroke-linejoin": "round" });
  svg.append(node("rect", { width, height, fill: "#ffffff" }));
  for (const [number, shape] of shapes.entries()) {
    const look = { fill: shape.fill ?? "none", stroke: shape.stroke, "stroke-width": shape.width, "clip-path": shape.clip && `url(#clip${number})` };
    if (shape.clip) svg.append(node("clipPath", { id: `clip${number}` }, node("path", { d: shape.clip.map((box) => `${path(corners(box))}Z`).join("") })));
    if (shape.centre) svg.append(node("circle", { cx: shape.centre[0], cy: shape.centre[1], r: shape.radius, ...look }));
    else if (shape.points) svg.append(node("path", { d: path(shape.points), ...look }));
    else {
      const [x, y] = shape.at;
      const transform = shape.upright && `rotate(-90 ${brief(x)} ${brief(y)})`;
      const anchor = ["start", "middle", "end"][2 * (shape.anchor ?? 0)];
      svg.append(node("text", { x, y, transform, "font-size": shape.size, "text-anchor": anchor, ...look }, shape.text.replace(/[\ufffe\uffff]/g, "\ufffd")));
    }
  }
  return `<?xml version="1.0" encoding="UTF-8"?>\n${new XMLSerializer().serializeToString(svg)}\n`;
}

const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
const pdfColour = (colour) => colour.match(/\w\w/g).map((pair) => (parseInt(pair, 16) / 255).toFixed(3)).join(" ");

// Helvetica has no other script than Latin, so any other text is drawn by the browser and stored as a stencil.
function pdfStencil(text, size, anchor) {
  const canvas = document.createElement("canvas");
  const [width, height] = [textWidth(text, size) + 1, 1.5 * size];
  Object.assign(canvas, { width: 8 * Math.ceil((width * PIXELS_IN_A_POINT) / 8), height: Math.ceil(height * PIXELS_IN_A_POINT) });
  const context = canvas.getContext("2d");
  context.font = `${size * PIXELS_IN_A_POINT}px ${FONT}`;
  context.fillText(text, 0, 1.1 * size * PIXELS_IN_A_POINT);
  const { data } = context.getImageData(0, 0, canvas.width, canvas.height);
  const bits = new Uint8Array(data.length / 32);
  for (let pixel = 0; pixel < data.length / 4; pixel++) if (data[4 * pixel + 3] < 128) bits[pixel >> 3] |= 128 >> (pixel & 7);
  const place = [canvas.width / PIXELS_IN_A_POINT, 0, 0, height, -anchor * width, -0.4 * size].map(brief).join(" ");
  return `${place} cm BI /W ${canvas.width} /H ${canvas.height} /IM true /F /AHx ID\n${hex(bits)}>\nEI`;
}

function pdfShape({ points, centre, radius, fill, stroke, width, clip, text, at, size, anchor = 0, upright }) {
  const pair = (point) => point.map(brief).join(" ");
  const parts = [fill && `${pdfColour(fill)} rg`, stroke && `${pdfColour(stroke)} RG ${brief(width)} w`];
  if (clip) parts.push(...clip.map((box) => `${pair(box)} re`), "W n");
  if (at) {
    parts.push(`${upright ? "0 -1 -1 0" : "1 0 0 -1"} ${pair(at)} cm`);
    const codes = hex([...text].map((each) => each.charCodeAt(0)));
    parts.push(isLatin(text) ? `BT /F1 ${size} Tf ${brief(-anchor * helveticaWidth(text, size))} 0 Td <${codes}> Tj ET` : pdfStencil(text, size, anchor));
  } else {
    const around = (step) => [centre[0] + radius * Math.cos((step * Math.PI) / 16), centre[1] + radius * Math.sin((step * Math.PI) / 16)];
    const outline = points ?? Array.from({ length: 32 }, (_, step) => around(step));
    parts.push(outline.map((point, step) => `${pair(point)} ${step ? "l" : "m"}`).join("\n"), fill ? (stroke ? "b" : "f") : "S");
  }
  return `q ${parts.filter(Boolean).join("\n")} Q`;
}

// The file is all ASCII, so a text's length is its size in bytes.
function asPdf({ width, height, shapes }) {
  const content = [`1 0 0 -1 0 ${brief(height)} cm 1 j`, ...shapes.map(pdfShape)].join("\n");
  const objects = [
    "<< /Type /Catalog /Pages 2 0 R >>",
    "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
    `<< /Type /Page /Parent 2 0 R /MediaBox [0 0 ${brief(width)} ${brief(height)}] /Resources << /Font << /F1 4 0 R >> >> /Contents 5 0 R >>`,
    "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
    `<< /Length ${content.length} >>\nstream\n${content}\nendstream`,
  ];
  let file = "%PDF-1.4\n";
  let places = "0000000000 65535 f \n";
  for (const [at, body] of objects.entries()) {
    places += `${String(file.length).padStart(10, "0")} 00000 n \n`;
    file += `${at + 1} 0 obj\n${body}\nendobj\n`;
  }
  const count = objects.length + 1;
  return `${file}xref\n0 ${count}\n${places}trailer\n<< /Size ${count} /Root 1 0 R >>\nstartxref\n${file.length}\n%%EOF\n`;
}

const figureMakers = (drawing) => ({ SVG: () => asSvg(drawing()), PDF: () => asPdf(drawing()) });
