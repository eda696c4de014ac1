// A chart as shapes. A scene is what shows of it: `lines`, each with the `heights` that it is drawn at, and the ranges `xs` and `ys`.

const STRIPE = 7;
const [GRID, AXIS_TEXT, ALERT] = ["#e8edf3", "#526077", "#dc2626"];

function sceneOf(chart, hidden, xs) {
  let level = chart.steps.map(() => 0);
  const lines = chart.lines
    .filter((line) => !hidden.includes(line.label))
    .map((line) => ({ ...line, heights: chart.isStacked ? (level = level.map((below, at) => below + (line.values[at] ?? 0))) : line.values }));
  const inside = [...chart.steps.keys()].filter((at) => chart.steps[at] >= xs[0] && chart.steps[at] <= xs[1]);
  let [low, high] = chart.isStacked ? [0, 0] : (chart.span ?? [Infinity, -Infinity]);
  for (const line of lines) {
    for (const value of inside.flatMap((at) => [line.heights[at] ?? [], line.intervals[at] ?? []].flat())) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  if (low > high) [low, high] = [0, 1];
  const margin = 0.05 * (high - low) || 0.1 * Math.abs(high) || 0.5;
  const readable = inside.filter((at) => lines.some((line) => line.values[at] !== null));
  return { chart, lines, xs, ys: [chart.isStacked ? 0 : low - margin, high + margin], readable };
}

function placesIn([left, top, width, height], { xs, ys }) {
  return [(step) => left + (width * (step - xs[0])) / (xs[1] - xs[0]), (value) => top + height * (1 - (value - ys[0]) / (ys[1] - ys[0]))];
}

// With one more at each side, so that a line runs to the edge of a zoom.
function pointsOf(line, { chart, xs }, [x, y]) {
  const known = [...chart.steps.keys()].filter((at) => line.heights[at] !== null);
  const near = known.filter((_, place) => chart.steps[known[place + 1] ?? known[place]] >= xs[0] && chart.steps[known[place - 1] ?? known[place]] <= xs[1]);
  return near.map((at) => [x(chart.steps[at]), y(line.heights[at])]);
}

// What uPlot draws on the screen, for a file.
function baseMarks(scene, box) {
  const floor = box[1] + box[3];
  const drawn = scene.lines.filter((line) => line.style !== "dots").map((line) => [line.colour, pointsOf(line, scene, placesIn(box, scene))]);
  const shape = ([colour, points]) =>
    scene.chart.isStacked ? { points: [[points[0][0], floor], ...points, [points.at(-1)[0], floor]], fill: colour, clip: [box] } : { points, stroke: colour, width: 1.5, clip: [box] };
  const shapes = drawn.filter(([, points]) => points.length).map(shape);
  return scene.chart.isStacked ? shapes.reverse() : shapes;
}

// The least and the greatest height of a line in each stripe.
function reachInStripes(points, [left, , width]) {
  const reach = Array.from({ length: Math.ceil(width / STRIPE) }, () => [Infinity, -Infinity]);
  for (const [at, [x1, y1]] of points.slice(1).entries()) {
    const [x0, y0] = points[at];
    for (let stripe = Math.max(0, Math.floor((x0 - left) / STRIPE)); stripe < reach.length && left + stripe * STRIPE <= x1; stripe++) {
      const heights = [0, 1].map((side) => y0 + (y1 - y0) * Math.max(0, Math.min(1, (left + (stripe + side) * STRIPE - x0) / (x1 - x0))));
      reach[stripe] = [Math.min(reach[stripe][0], ...heights), Math.max(reach[stripe][1], ...heights)];
    }
  }
  return reach;
}

// Lines take turns on top, in upright stripes, so where they coincide each shows. Dots at one step stand side by side.
function topMarks(scene, box) {
  const { chart } = scene;
  const [left, top, width, height] = box;
  const [x, y] = placesIn(box, scene);
  const upright = (at, from, to, stroke, thickness) => ({ points: [[at, from], [at, to]], stroke, width: thickness, clip: [box] });
  if (chart.isStacked) {
    const bar = (line) => upright(x(chart.steps[0]), y(0), y(line.heights[0]), line.colour, width / 4);
    return chart.steps.length === 1 ? scene.lines.map(bar).reverse() : [];
  }
  const shapes = chart.marks.map((step) => upright(x(step), top, top + height, ALERT, 1));
  if (chart.span && scene.ys[0] < 0 && chart.span[1] === 0) shapes.push({ points: [[left, y(0)], [left + width, y(0)]], stroke: "#94a3b8", width: 1 });
  const curves = scene.lines.filter((line) => line.style !== "dots").map((line) => [line, pointsOf(line, scene, [x, y])]);
  const reaches = curves.map(([, points]) => reachInStripes(points, box));
  for (const [turn, [line, points]] of curves.slice(0, -1).entries()) {
    const meets = ([low, high], stripe) => reaches.slice(turn + 1).some((other) => other[stripe][0] < high + 2 && other[stripe][1] > low - 2);
    const own = [...reaches[turn].keys()].filter((stripe) => stripe % curves.length === turn && meets(reaches[turn][stripe], stripe));
    const clip = own.map((stripe) => [left + stripe * STRIPE, top, Math.min(STRIPE, width - stripe * STRIPE), height]);
    if (clip.length) shapes.push({ points, stroke: line.colour, width: 1.7, clip });
  }
  const isDotted = (line) => line.style !== "line" || scene.readable.filter((at) => line.values[at] !== null).length === 1;
  const dotted = scene.lines.filter(isDotted);
  for (const at of scene.readable) {
    const here = dotted.filter((line) => line.values[at] !== null);
    for (const [place, line] of here.entries()) {
      const isAlone = line.style === "joined" && here.every((other) => other === line || Math.abs(y(other.values[at]) - y(line.values[at])) > 3);
      const across = x(chart.steps[at]) + (isAlone ? 0 : (place - (here.length - 1) / 2) * Math.min(7, 24 / here.length));
      const [low, high] = line.intervals[at] ?? [];
      if (low !== undefined) shapes.push({ points: [[across, y(low)], [across, y(high)]], stroke: line.colour, width: 1 });
      const look = line.style === "dots" ? { radius: 3, fill: "#ffffff", stroke: line.colour, width: 1.5 } : { radius: 2.5, fill: line.colour };
      shapes.push({ centre: [across, y(line.values[at])], ...look });
    }
  }
  return shapes;
}

// `ticks` has the values and the labels of each axis, as the screen shows them.
function chartDrawing(scene, ticks) {
  const { chart } = scene;
  const width = 460;
  const title = wrapped(chart.title, 12, width - 20);
  const left = 30 + Math.max(...ticks.y.map(([, label]) => textWidth(label, 10)), 0);
  const box = [left, 18 + 15 * title.length, width - left - 16, 210];
  const [x, y] = placesIn(box, scene);
  const [right, floor] = [left + box[2], box[1] + box[3]];
  const label = (text, at, anchor, more) => ({ text, at, anchor, size: 10, fill: AXIS_TEXT, ...more });
  const shapes = [
    ...textLines(title, [10, 19], 12),
    ...ticks.y.flatMap(([value, text]) => [{ points: [[left, y(value)], [right, y(value)]], stroke: GRID, width: 1 }, label(text, [left - 6, y(value) + 3.5], 1)]),
    ...ticks.x.flatMap(([step, text]) => [{ points: [[x(step), floor], [x(step), floor + 4]], stroke: AXIS_TEXT, width: 0.5 }, label(text, [x(step), floor + 15], 0.5)]),
    { points: [[left, floor], [right, floor]], stroke: AXIS_TEXT, width: 0.5 },
    label("step", [(left + right) / 2, floor + 30], 0.5),
    label(chart.unit, [16, box[1] + box[3] / 2], 0.5, { upright: true }),
    ...baseMarks(scene, box),
    ...topMarks(scene, box),
  ];
  let [across, down] = [10, floor + 30];
  for (const [place, line] of scene.lines.filter((each) => each.isNamed).entries()) {
    const texts = wrapped(line.label, 10, width - 40);
    const needed = 32 + textWidth(texts[0], 10);
    if (!place || across + needed > width || texts.length > 1) [across, down] = [10, down + 16];
    const key = { points: [[across, down - 3.5], [across + 14, down - 3.5]], stroke: line.colour, width: chart.isStacked ? 8 : 2 };
    const dot = { centre: [across + 7, down - 3.5], radius: 3, fill: "#ffffff", stroke: line.colour, width: 1.5 };
    shapes.push(line.style === "dots" ? dot : key, ...textLines(texts, [across + 18, down], 10));
    [across, down] = [texts.length > 1 ? width : across + needed, down + 12.5 * (texts.length - 1)];
  }
  return { width, height: down + 12, shapes };
}
