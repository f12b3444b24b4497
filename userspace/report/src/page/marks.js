// How each style of series is drawn.

// Okabe and Ito's colours, which stay apart for colour-blind readers. Markers tell them apart in grey print.
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"];
const SHAPES = [
  "m-3.6 0a3.6 3.6 0 1 0 7.2 0a3.6 3.6 0 1 0 -7.2 0",
  "m-3.2 -3.2h6.4v6.4h-6.4z",
  "m0 -4.4l4.2 7.4h-8.4z",
  "m0 -4.6l4.4 4.6l-4.4 4.6l-4.4 -4.6z",
  "m0 4.4l4.2 -7.4h-8.4z",
];
const DASHES = ["6 4", "2 3", "9 3 2 3"];
// From few to most. Lightness falls steadily, and the lightest still stands out from white.
const HEAT = ["#f2cf5b", "#d3c856", "#a3c060", "#6fb575", "#41a386", "#288d8e", "#27738e", "#335887", "#3d3a74", "#33104f"];
const GREY = "#666666";
const GOLDEN_ANGLE = 137.508;

const isGuide = (series) => series.style === "guide" || series.style === "theory";

// Beyond the palette, each hue is a golden angle from the last, so that none comes again.
function colourOf(index) {
  const beyond = index - COLOURS.length;
  return COLOURS[index] ?? `hsl(${((275 + beyond * GOLDEN_ANGLE) % 360).toFixed(1)}, 65%, ${[45, 27, 60][beyond % 3]}%)`;
}

function add(parent, name, attributes = {}, text) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  if (text !== undefined) element.textContent = text;
  return parent.appendChild(element);
}

// Far off the plot, only the direction matters.
const pixel = (value) => (isNaN(value) ? 1e6 : Math.round(Math.max(-1e6, Math.min(1e6, value)) * 100) / 100);
const place = (x, y) => `${pixel(x)} ${pixel(y)}`;

// Never too thin to see, so that a second shows in a week.
function box(left, right, top, bottom) {
  const [wider, taller] = [Math.max(0, 2 - (right - left)) / 2, Math.max(0, 1 - (bottom - top)) / 2];
  return `M${place(left - wider, top - taller)}H${pixel(right + wider)}V${pixel(bottom + taller)}H${pixel(left - wider)}z`;
}

function stroke(group, look, parts, attributes = {}) {
  const style = { fill: "none", stroke: look.colour, "stroke-width": 1.5, "stroke-linejoin": "round", "stroke-linecap": "round" };
  if (parts.length) add(group, "path", { d: parts.join(""), ...style, ...attributes });
}

function fill(group, colour, parts, opacity) {
  if (parts.length) add(group, "path", { d: parts.join(""), fill: colour, "fill-opacity": opacity });
}

function markers(group, look, spots) {
  for (const hollow of [false, true]) {
    const parts = spots.filter((spot) => !!spot.point.hollow === hollow).map((spot) => `M${place(spot.x, spot.y)}${look.shape}`);
    stroke(group, look, parts, { fill: hollow ? "#ffffff" : look.colour, "stroke-width": 1.2, class: "markers" });
  }
}

// On a screen they would look like events, and colour is enough there.
function printedMarkers(group, look, spots) {
  if (look.hasRivals) markers(add(group, "g", { display: "none", class: "printed" }), look, spots);
}

// A few along a line, at other places for each series.
function sparseMarkers(group, look, spots) {
  const band = (spot) => Math.floor((spot.x + look.index * 23) / 140);
  printedMarkers(group, look, spots.filter((spot, index) => index > 0 && band(spot) !== band(spots[index - 1])));
}

const joined = (spots) => spots.map((spot, index) => (index ? "L" : "M") + place(spot.x, spot.y));
const follows = (spot, before) => before && spot.left - before.right <= (before.right - before.left) / 2;

function guide(group, look, spots) {
  stroke(group, look, joined(spots), { "stroke-dasharray": look.dash, "stroke-width": 1.2, "stroke-linecap": "butt", opacity: 0.8 });
}

function whiskers(group, colour, spots) {
  const whisker = (spot) => `M${place(spot.x - 4, spot.low)}h8m-4 0V${pixel(spot.high)}m-4 0h8`;
  stroke(group, { colour }, spots.filter((spot) => spot.point.range).map(whisker), { "stroke-width": 1 });
}

// Each takes a series' points as pixels: x and y, left and right, low and high.
const STYLES = {
  guide,
  theory: guide,
  curve(group, look, spots) {
    stroke(group, look, joined(spots));
    whiskers(group, look.colour, spots);
    markers(group, look, spots);
  },
  markers(group, look, spots) {
    const lasting = spots.filter((spot) => spot.right - spot.left > 6);
    stroke(group, look, lasting.map((spot) => `M${place(spot.left, spot.y)}H${pixel(spot.right)}`), { "stroke-width": 3, "stroke-linecap": "butt" });
    markers(group, look, spots);
  },
  levels(group, look, spots) {
    fill(group, look.colour, spots.filter((spot) => spot.point.range).map((spot) => box(spot.left, spot.right, spot.high, spot.low)), 0.2);
    stroke(group, look, spots.map((spot, index) => `${follows(spot, spots[index - 1]) ? "L" : "M"}${place(spot.left, spot.y)}H${pixel(spot.right)}`));
    const brief = spots.filter((spot, index) => spot.right - spot.left < 1 && !follows(spot, spots[index - 1]));
    stroke(group, look, brief.map((spot) => `M${place(spot.x, spot.y)}h0`), { "stroke-width": 3.5 });
    sparseMarkers(group, look, spots);
  },
  histogram(group, look, spots, floor) {
    const touch = (before, after) => before && after && before.point.to === after.point.x;
    const outline = spots.map((spot, index) =>
      `${touch(spots[index - 1], spot) ? "" : `M${place(spot.left, floor)}`}V${pixel(spot.y)}H${pixel(spot.right)}` +
      (touch(spot, spots[index + 1]) ? "" : `V${floor}`));
    stroke(group, look, outline, { fill: look.colour, "fill-opacity": look.hasRivals ? 0.1 : 0.3, "stroke-width": 1.2 });
    sparseMarkers(group, look, spots);
  },
  stems(group, look, spots, floor) {
    stroke(group, look, spots.map((spot) => `M${place(spot.x, floor)}V${pixel(spot.y)}`), { "stroke-width": 1, opacity: 0.5 });
    markers(group, look, spots);
  },
  bars(group, look, spots) {
    fill(group, look.colour, spots.map((spot) => box(spot.left, spot.right, Math.min(spot.y, spot.zero), Math.max(spot.y, spot.zero))), 0.55);
    whiskers(group, "#1a1a1a", spots);
    printedMarkers(group, look, spots);
  },
};

const sum = (counts) => counts.reduce((total, count) => total + count, 0);

// The decades that the colours span.
function heatDecades({ columns }) {
  return Math.max(1, Math.ceil(Math.log10(columns.reduce((most, column) => Math.max(most, sum(column[3])), 1))));
}

// A cell's colour is its share of its column, since columns can hold unequal times.
function drawHeat(group, heat, x, y) {
  const [{ edges, columns }, decades] = [heat, heatDecades(heat)];
  const cells = HEAT.map(() => []);
  for (const [from, to, first, counts] of columns.filter(([from, to]) => to >= x.from && from <= x.to)) {
    const total = sum(counts);
    counts.forEach((count, index) => {
      const shade = Math.min(HEAT.length - 1, Math.max(0, Math.floor((1 + Math.log10(count / total) / decades) * HEAT.length)));
      if (count > 0) cells[shade].push(box(x.at(from), x.at(to), y.at(edges[first + index + 1]), y.at(edges[first + index])));
    });
  }
  group.setAttribute("shape-rendering", "crispEdges");
  cells.forEach((parts, shade) => fill(group, HEAT[shade], parts, 1));
}
