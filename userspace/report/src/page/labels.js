// A plot's words: its title, legend, keys and axes. Text wraps to the plot's width, and is never scaled.

const FONT = "Helvetica, Arial, sans-serif";
const LINE_HEIGHT = 15;
const ENTRY_HEIGHT = 20;
const SWATCH_WIDTH = 30;
const WIDEST_MARGIN = 110;
const LONGEST_LABEL = 160;
const ruler = document.createElement("canvas").getContext("2d");

function widthOf(text, font = "12px") {
  ruler.font = `${font} ${FONT}`;
  return ruler.measureText(text).width;
}

const widest = (texts) => texts.reduce((most, text) => Math.max(most, widthOf(text)), 0);

// Names that begin alike differ at their ends, so the middle goes.
function shorten(text) {
  const [letters, half] = [[...text], LONGEST_LABEL / 2];
  return letters.length > LONGEST_LABEL ? `${letters.slice(0, half).join("")}…${letters.slice(-half).join("")}` : text;
}

// The lines of `text`, none wider than `room`. Only a word that fits no line is broken.
function wrap(text, room, font) {
  const fits = (line) => widthOf(line.trimEnd(), font) <= room;
  const lines = [""];
  for (const piece of text.split(/(?<= )/).flatMap((word) => (fits(word) ? [word] : [...word]))) {
    if (lines.at(-1) && !fits(lines.at(-1) + piece)) lines.push("");
    lines[lines.length - 1] += piece;
  }
  return lines;
}

// `y` is the first line's baseline. Returns the last line's.
function write(parent, lines, x, y, attributes = {}) {
  const text = add(parent, "text", { x: pixel(x), y: pixel(y), ...attributes });
  lines.forEach((line, index) => add(text, "tspan", { x: pixel(x), dy: index && LINE_HEIGHT }, line));
  return y + (lines.length - 1) * LINE_HEIGHT;
}

function drawTitle({ svg, chart, width }) {
  return write(svg, wrap(shorten(chart.title), width, "bold 15px"), 0, 17, { "font-size": 15, "font-weight": "bold" }) + 10;
}

function drawSwatch(group, series, look) {
  if (isGuide(series)) return guide(group, look, [{ x: 0, y: 0 }, { x: 24, y: 0 }]);
  if (["curve", "levels", "histogram"].includes(series.style)) stroke(group, look, ["M0 0h24"]);
  if (series.style === "bars") fill(group, look.colour, [box(2, 22, -6, 6)], 0.55);
  const isUnmarked = ["levels", "histogram", "bars"].includes(series.style);
  (isUnmarked ? printedMarkers : markers)(group, look, [{ x: 12, y: 0, point: {} }]);
}

// Returns where it ends. Series of one name share an entry.
function drawLegend(plot, top) {
  const { chart, svg, looks } = plot;
  let [x, y, bottom] = [0, top, top];
  const entry = (name) => {
    const lines = wrap(shorten(name), plot.width - SWATCH_WIDTH);
    const [width, height] = [SWATCH_WIDTH + widest(lines), ENTRY_HEIGHT + (lines.length - 1) * LINE_HEIGHT];
    if (x + width > plot.width) [x, y] = [0, bottom];
    const group = add(svg, "g", { transform: `translate(${place(x, y + ENTRY_HEIGHT / 2)})` });
    add(group, "rect", { y: -ENTRY_HEIGHT / 2, width, height, fill: "#ffffff" });
    write(group, lines, SWATCH_WIDTH, 4);
    [x, bottom] = [x + width + 16, Math.max(bottom, y + height)];
    return group;
  };
  for (const name of new Set(chart.series.map((series) => series.name))) {
    if (plot.isSaved && plot.hidden.has(name)) continue;
    const index = chart.series.findIndex((series) => series.name === name);
    const [series, group] = [chart.series[index], entry(name)];
    const isShared = chart.series.some((other) => other.name === name && other.group !== series.group);
    Object.assign(group.dataset, { name });
    const asButton = { class: "entry", role: "button", tabindex: 0, "aria-pressed": !plot.hidden.has(name) };
    if (!plot.isSaved) for (const [key, value] of Object.entries(asButton)) group.setAttribute(key, value);
    if (plot.hidden.has(name)) group.setAttribute("opacity", 0.3);
    drawSwatch(group, series, isShared ? { ...looks[index], colour: GREY } : looks[index]);
  }
  if (chart.marks.length) fill(entry(chart.marks[0].name), GREY, [box(10.5, 13.5, -7, 7)], 0.45);
  return bottom;
}

// Returns where it ends.
function drawColourKey({ svg, chart, width }, top) {
  const least = `${digits(100 / 10 ** heatDecades(chart.heat), 1)}%`;
  const y = write(svg, wrap("Share of the column's packets, on a log scale", width), 0, top + 12) + 6;
  const [left, step] = [widthOf(least) + 6, 18];
  write(svg, [least], 0, y + 10);
  HEAT.forEach((colour, index) => fill(svg, colour, [box(left + index * step, left + (index + 1) * step, y, y + 12)], 1));
  write(svg, ["100%"], left + HEAT.length * step + 6, y + 10);
  return y + 16;
}

// Each row's name as lines, if the names are too long for the margin and so stand within their rows.
function rowHeadings({ chart, width }, frameWidth) {
  const isLong = chart.y.unit === "name" && widest(chart.y.names) > Math.min(WIDEST_MARGIN, width / 6);
  return isLong ? chart.y.names.map((name) => wrap(shorten(name), frameWidth - 8)) : null;
}

// Names wrap within their own room, or stand upright if a word is too wide for it. Returns the last baseline.
function drawNamesBelow(svg, { left, right, bottom }, x, ticks) {
  const room = (right - left) / ticks.length - 6;
  const names = ticks.map(([, name]) => shorten(name));
  if (widest(names.flatMap((name) => name.split(" "))) <= room) {
    const style = { "text-anchor": "middle", class: "x-tick" };
    return Math.max(bottom, ...ticks.map(([value], index) => write(svg, wrap(names[index], room), x.at(value), bottom + 18, style)));
  }
  const length = room >= 2 * LINE_HEIGHT ? widest(names) * 0.7 : Infinity;
  const blocks = names.map((name) => wrap(name, length));
  ticks.forEach(([value], index) => {
    const transform = `translate(${place(x.at(value) + 4 - ((blocks[index].length - 1) * LINE_HEIGHT) / 2, bottom + 6)}) rotate(-90)`;
    write(svg, blocks[index], 0, 0, { transform, "text-anchor": "end", class: "x-tick" });
  });
  return bottom + 6 + widest(blocks.flat());
}

function drawNumbersBelow({ svg, width, frame }, x, ticks) {
  let end = -Infinity;
  for (const [value, text] of ticks) {
    const [at, half] = [x.at(value), widthOf(text) / 2];
    // A number that would touch the one before, or leave the plot, is left out.
    if (at - half < Math.max(0, end + 5) || at + half > width) continue;
    add(svg, "text", { x: pixel(at), y: frame.bottom + 18, "text-anchor": "middle", class: "x-tick" }, text);
    end = at + half;
  }
  return frame.bottom + 18;
}

// Returns where they end.
function drawAxes(plot, headings) {
  const { svg, frame, x, y, width } = plot;
  const { left, right, top, bottom } = frame;
  const [across, up] = [ticksOf(x, x.axis.scale === "nines" ? 30 : 52), ticksOf(y, 24)];
  const grid = x.axis.unit === "name" ? [] : across.ticks.map(([value]) => `M${place(x.at(value), top)}V${bottom + 4}`);
  for (const [value, text] of up.ticks) {
    // Named rows have lines between them, and not through them.
    grid.push(`M${place(left - 4, y.at(y.axis.unit === "name" ? Math.min(value + 0.5, y.to) : value))}H${right}`);
  }
  stroke(svg, { colour: "#e2e2e2" }, grid, { "stroke-width": 1 });
  stroke(svg, { colour: "#444444" }, [box(left, right, top, bottom)], { "stroke-width": 1 });
  for (const [value, text] of up.ticks) {
    if (headings) write(svg, headings[value], left + 4, Math.max(top, y.at(value - 0.5)) + 13, { class: "y-tick" });
    else add(svg, "text", { x: left - 7, y: pixel(y.at(value) + 4), "text-anchor": "end", class: "y-tick" }, text);
  }
  const style = { "text-anchor": "middle", "font-size": 13 };
  write(svg, [up.label], 0, 0, { ...style, transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)` });
  const end = x.axis.unit === "name" ? drawNamesBelow(svg, frame, x, across.ticks) : drawNumbersBelow(plot, x, across.ticks);
  return write(svg, wrap(across.label, width - left, "13px"), (left + right) / 2, end + 20, style) + 8;
}
