// Charts on the screen. All share the address's `zoom`, a range of steps, and its `hide`, the labels of hidden lines.

const WHOLE_STEPS = [0, 1, 2, 3, 4, 5, 6, 7, 8].flatMap((power) => [1, 2, 5].map((each) => each * 10 ** power));
const REACH = 6; // Pixels to each side, in which the pointer finds the nearest point. A peak may be thinner than one.

const tickText = (value) => (value && Math.abs(value) < 1e-4 ? Number(value.toPrecision(3)).toExponential() : String(Number(value.toPrecision(8))));

function zoomed() {
  const [first, last] = (address.params.get("zoom") ?? "").split("-").map(Number);
  return first < last && Number.isFinite(last) ? [first, last] : null;
}

function chartCsv({ steps, lines }) {
  const quoted = (text) => (/[",\n;\t]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  const row = (line, at) => [quoted(line.cell), steps[at], line.values[at], ...(line.intervals[at] ?? ["", ""])].join(",");
  const rows = lines.flatMap((line) => [...steps.keys()].filter((at) => line.values[at] !== null).map((at) => row(line, at)));
  return `series,step,value,low,high\n${rows.join("\n")}\n`;
}

class ChartView {
  constructor(figure) {
    this.figure = figure;
    this.chart = JSON.parse(figure.dataset.chart);
    [this.frame, this.readout] = all(".plot, .readout", figure);
    this.ticks = { x: [], y: [] };
    this.at = null;
    this.keys = this.chart.lines.filter((line) => line.isNamed).map((line) => this.legendKey(line));
    figure.querySelector(".legend").append(...this.keys);
    if (this.chart.stepsLeftOut) {
      const said = `Of ${counted(this.chart.steps.length + this.chart.stepsLeftOut, "step")}, this has the highest and the lowest of each stretch.`;
      figure.querySelector(".legend").after(element("small", "", said));
    }
    for (const button of all("[data-zoom]", figure)) button.addEventListener("click", () => this.zoomBy(Number(button.dataset.zoom)));
    const listeners = {
      pointermove: (event) => this.point(event),
      pointerdown: (event) => this.point(event),
      pointerleave: (event) => event.pointerType === "mouse" && this.read(null),
      focus: () => this.read(this.readout.hasChildNodes() ? this.at : (this.scene.readable.at(-1) ?? null)),
      blur: () => this.read(null),
      keydown: (event) => this.press(event),
      dblclick: () => this.zoomBy(Infinity),
    };
    for (const [name, listener] of Object.entries(listeners)) this.frame.addEventListener(name, listener);
    offerDownloads(figure, this.chart.title, { ...figureMakers(() => chartDrawing(this.scene, this.ticks)), CSV: () => chartCsv(this.chart) });
    followers.push(() => this.draw());
    new ResizeObserver(() => this.draw()).observe(this.frame);
  }

  swatch(line) {
    const swatch = element("i", `swatch ${this.chart.isStacked ? "area" : line.style}`);
    swatch.style.setProperty("--colour", line.colour);
    return swatch;
  }

  legendKey(line) {
    const key = Object.assign(element("button", "", this.swatch(line), line.label), { type: "button", value: line.label, title: "Show or hide" });
    key.addEventListener("click", () => {
      const hidden = address.params.getAll("hide");
      go({ hide: hidden.includes(line.label) ? hidden.filter((label) => label !== line.label) : [...hidden, line.label] });
    });
    return key;
  }

  get whole() {
    return [this.chart.steps[0], this.chart.steps.at(-1)];
  }

  draw() {
    const [width, hidden, zoom] = [this.frame.clientWidth, address.params.getAll("hide"), zoomed()];
    const state = JSON.stringify([width, hidden, zoom]);
    if (!width || state === this.state) return;
    this.state = state;
    const [first, last] = zoom ?? this.whole;
    const margin = first === last ? 1 : this.chart.isStacked ? 0 : (14 * (last - first)) / width;
    const scene = (this.scene = sceneOf(this.chart, hidden, [first - margin, last + margin]));
    for (const key of this.keys) key.ariaPressed = !hidden.includes(key.value);
    this.figure.querySelector("[data-zoom=Infinity]").hidden = !zoom;
    const { isStacked } = this.chart;
    const lines = scene.lines.filter((line) => line.style !== "dots");
    if (isStacked) lines.reverse();
    // uPlot draws no axis for a scale without data, so there is always an unseen line.
    const series = [{}, { paths: () => null }, ...lines.map((line) => ({ stroke: line.colour, fill: isStacked ? line.colour : undefined, width: isStacked ? 0 : 1.5 }))];
    const options = {
      width,
      height: this.frame.clientHeight,
      padding: [8, 14, 0, 0],
      legend: { show: false },
      cursor: { x: false, y: false, points: { show: false }, drag: { setScale: false, dist: 6 }, bind: { dblclick: () => null } },
      scales: { x: { time: false, range: () => scene.xs }, y: { range: () => scene.ys } },
      axes: [this.axis("x", { incrs: WHOLE_STEPS, size: 26, grid: { show: false } }), this.axis("y", { size: (_, labels) => 12 + 7 * Math.max(3, ...(labels ?? []).map((each) => each.length)) })],
      series: series.map((each) => ({ ...each, spanGaps: true, pxAlign: 0, points: { show: false } })),
      hooks: { draw: [(plot) => this.drawOver(plot)], setSelect: [(plot) => this.zoomToSelection(plot)], ready: [() => this.read(this.readout.hasChildNodes() ? this.at : null)] },
    };
    this.plot?.destroy();
    this.plot = new uPlot(options, [this.chart.steps, this.chart.steps.map(() => 0), ...lines.map((line) => line.heights)], this.frame);
    this.pointer = this.plot.over.appendChild(element("div", "pointer"));
  }

  axis(name, more) {
    const values = (_, splits) => (this.ticks[name] = splits.map((value) => [value, tickText(value)])).map(([, text]) => text);
    return { values, stroke: AXIS_TEXT, font: "11px system-ui, sans-serif", gap: 6, ticks: { show: false }, grid: { stroke: GRID, width: 1 }, ...more };
  }

  drawOver({ ctx, bbox }) {
    ctx.save();
    ctx.scale(uPlot.pxRatio, uPlot.pxRatio);
    paint(ctx, topMarks(this.scene, [bbox.left, bbox.top, bbox.width, bbox.height].map((each) => each / uPlot.pxRatio)));
    ctx.restore();
  }

  get places() {
    return placesIn([0, 0, this.plot.over.clientWidth, this.plot.over.clientHeight], this.scene);
  }

  point(event) {
    const { left, top } = this.plot.over.getBoundingClientRect();
    const [x, y] = this.places;
    const across = (at) => Math.abs(x(this.chart.steps[at]) - (event.clientX - left));
    const down = (at) => Math.min(...this.scene.lines.map((line) => (line.values[at] === null ? Infinity : Math.abs(y(line.heights[at]) - (event.clientY - top)))));
    const least = (places, distance) => places.reduce((best, at) => (distance(at) < distance(best) ? at : best), places[0]);
    const near = this.scene.readable.filter((at) => across(at) <= REACH);
    this.read((near.length ? least(near, (at) => Math.hypot(across(at), down(at))) : least(this.scene.readable, across)) ?? null);
  }

  // Shows the values at the step whose place is `at`, or none.
  read(at) {
    const isShown = this.scene.readable.includes(at);
    this.pointer.hidden = !isShown;
    if (!isShown) return this.readout.replaceChildren();
    this.at = at;
    const [x, y] = this.places;
    const lines = this.scene.lines.filter((line) => line.values[at] !== null);
    const interval = (line) => line.intervals[at] && element("span", "figure", ` [${line.intervals[at].map((end) => Number(end.toPrecision(3))).join(", ")}]`);
    const row = (line) => element("div", "", this.swatch(line), line.isNamed && `${line.label} `, element("b", "figure", String(line.values[at])), " ", interval(line));
    this.readout.replaceChildren(element("b", "", `step ${this.chart.steps[at]}`), ...lines.map(row));
    const across = x(this.chart.steps[at]);
    this.pointer.style.left = `${across}px`;
    this.pointer.replaceChildren(...lines.map((line) => Object.assign(element("i", ""), { style: `top: ${y(line.heights[at])}px; --colour: ${line.colour}` })));
    const isOnTheLeft = across < this.plot.over.clientWidth / 2;
    Object.assign(this.readout.style, { top: `${this.frame.offsetTop}px`, left: isOnTheLeft ? "" : "8px", right: isOnTheLeft ? "8px" : "" });
  }

  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const { readable } = this.scene;
    const from = readable.includes(this.at) ? readable.indexOf(this.at) : readable.length - 1;
    const leap = Math.ceil(readable.length / 10);
    const to = { ArrowLeft: from - 1, ArrowRight: from + 1, PageUp: from - leap, PageDown: from + leap, Home: 0, End: readable.length - 1 }[event.key];
    const factor = { "+": 0.5, "=": 0.5, "-": 2, 0: Infinity, Escape: Infinity }[event.key];
    if (to === undefined && !factor) return;
    event.preventDefault();
    if (factor) this.zoomBy(factor);
    else this.read(readable[Math.max(0, Math.min(readable.length - 1, to))] ?? null);
  }

  // About the step that was read last.
  zoomBy(factor) {
    const [first, last] = zoomed() ?? this.whole;
    const half = Math.max(1, (factor * (last - first)) / 2);
    const middle = this.scene.readable.includes(this.at) ? this.chart.steps[this.at] : (first + last) / 2;
    const centre = Math.max(this.whole[0] + half, Math.min(this.whole[1] - half, middle));
    this.zoomTo(2 * half >= this.whole[1] - this.whole[0] ? this.whole : [centre - half, centre + half]);
  }

  zoomToSelection(plot) {
    const { left, width } = plot.select;
    // The plot is replaced, so that waits until it has finished with the event.
    if (width) setTimeout(() => this.zoomTo([plot.posToVal(left, "x"), plot.posToVal(left + width, "x")]));
    plot.setSelect({ width: 0, height: 0 }, false);
  }

  zoomTo([from, to]) {
    const [first, last] = [Math.max(this.whole[0], Math.floor(from)), Math.min(this.whole[1], Math.ceil(to))];
    go({ zoom: first >= last || (first === this.whole[0] && last === this.whole[1]) ? "" : `${first}-${last}` });
  }
}
