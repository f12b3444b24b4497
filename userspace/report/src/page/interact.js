// Hover values, zoom, hiding a series, and saving a plot.

const REACH = 30;
const LEAST_DRAG = 8;
const SAVED_WIDTH = 900;
const SAVED_MARGIN = 16;
// Of A4 within its margins.
const PRINTED_WIDTH = 700;
const tip = document.getElementById("tip");
const charts = JSON.parse(document.getElementById("charts").textContent);
const plots = [...document.querySelectorAll("figure")].map((figure, index) => ({
  id: `plot-${index}`, figure, chart: charts[index], zoom: {}, hidden: new Set(),
  svg: figure.querySelector("svg"), reset: figure.querySelector(".reset"), caption: figure.querySelector("figcaption").textContent,
}));

// Plots against time share their axis, so that one moment lines up down the page.
function linkedTo(plot) {
  const { unit, label } = plot.chart.x;
  return ["utc", "elapsed"].includes(unit) ? plots.filter((other) => other.chart.x.label === label) : [plot];
}

function pointer(plot, event) {
  return new DOMPoint(event.clientX, event.clientY).matrixTransform(plot.svg.getScreenCTM().inverse());
}

function between(axis, from, to) {
  return to === undefined || to === from ? valueText(axis, from) : `${valueText(axis, from)} to ${valueText(axis, to)}`;
}

const labelled = (axis, text) => (axis.label ? `${axis.label}: ${text}` : text);

function heatLines({ chart, x, y }, at) {
  const { edges, columns } = chart.heat;
  const column = columns.findLast(([from, to]) => x.at(from) - 0.5 <= at.x && at.x <= x.at(to) + 0.5);
  const row = edges.findLastIndex((edge) => edge <= y.value(at.y));
  const count = column?.[3][row - column[2]];
  if (!count) return [];
  return [
    labelled(chart.x, between(chart.x, column[0], column[1])),
    labelled(chart.y, between(chart.y, edges[row], edges[row + 1])),
    `${digits(count, 21)} of ${digits(sum(column[3]), 21)} packets`,
  ];
}

// A band counts as its point, so that the top of a spike can be pointed at. Among bands, the nearest edge or line wins.
function distanceTo(spot, at) {
  const aside = Math.max(spot.left - at.x, at.x - spot.right, 0);
  const toEdge = Math.abs(at.y - nearestHeight(spot, at));
  const isUnder = ["histogram", "bars", "stems"].includes(spot.series.style) && at.y > spot.y;
  const isWithin = isUnder || (spot.high <= at.y && at.y <= spot.low);
  const up = isWithin ? (toEdge * REACH) / (2 * toEdge + REACH) : toEdge;
  return Math.hypot(aside, up) + (isGuide(spot.series) ? 8 : 0);
}

function nearestHeight({ y, low, high }, at) {
  return [y, low, high].reduce((best, one) => (Math.abs(one - at.y) < Math.abs(best - at.y) ? one : best));
}

function nearest(plot, at) {
  let [best, least] = [null, REACH];
  for (const spot of plot.spots) {
    const distance = distanceTo(spot, at);
    if (distance < least) [best, least] = [spot, distance];
  }
  return best;
}

function hover(plot, event) {
  const { chart, frame } = plot;
  const at = pointer(plot, event);
  const isInside = at.x >= frame.left && at.x <= frame.right && at.y >= frame.top && at.y <= frame.bottom;
  const spot = isInside && nearest(plot, at);
  const mark = isInside && chart.marks.find(({ x, to }) => plot.x.at(x) - 3 <= at.x && at.x <= plot.x.at(to) + 3);
  const lines = isInside && chart.heat ? heatLines(plot, at) : [];
  if (spot) {
    const { x, to, y, range, note } = spot.point;
    lines.push(spot.series.name, labelled(chart.x, between(chart.x, x, to)), labelled(chart.y, valueText(chart.y, y)));
    lines.push(range && `range: ${between(chart.y, ...range)}`, note);
    add(plot.svg, "circle", { cx: pixel(spot.x), cy: pixel(nearestHeight(spot, at)), r: 7, fill: "none", stroke: "#1a1a1a", class: "passing" });
  }
  if (mark) lines.push(`${mark.name} at ${valueText(chart.x, mark.x)}: ${mark.note}`);
  tip.textContent = lines.filter(Boolean).join("\n");
  tip.hidden = !tip.textContent;
  tip.style.left = "0";
  // A finger hides what is below it.
  const top = event.pointerType === "touch" ? event.clientY - 24 - tip.offsetHeight : event.clientY + 14;
  tip.style.top = `${Math.max(0, Math.min(top, innerHeight - tip.offsetHeight - 4))}px`;
  tip.style.left = `${event.clientX + 14 + tip.offsetWidth > innerWidth - 16 ? Math.max(0, event.clientX - 14 - tip.offsetWidth) : event.clientX + 14}px`;
}

function clearPassing() {
  document.querySelectorAll(".passing").forEach((element) => element.remove());
  tip.hidden = true;
}

// A flat drag chooses only the horizontal range.
function dragged({ frame, dragStart }, at) {
  const within = (a, b, least, most) => [Math.max(Math.min(a, b), least), Math.min(Math.max(a, b), most)];
  const [across, up] = [within(dragStart.x, at.x, frame.left, frame.right), within(dragStart.y, at.y, frame.top, frame.bottom)];
  return { across: across[1] - across[0] >= LEAST_DRAG && across, up: up[1] - up[0] >= 3 * LEAST_DRAG && up };
}

function zoom(plot, x, y) {
  for (const other of linkedTo(plot)) {
    other.zoom = { x, y: other === plot ? y : undefined };
    other.reset.hidden = !x;
    draw(other);
  }
}

function finishDrag(plot, event) {
  const { across, up } = dragged(plot, pointer(plot, event));
  const range = (scale, pixels) => pixels.map(scale.value).sort((a, b) => a - b);
  const isResolved = ([from, to]) => to - from > Math.abs(to) * 1e-14;
  const [x, y] = [across && range(plot.x, across), up ? range(plot.y, up) : undefined];
  plot.dragStart = null;
  clearPassing();
  if (!x) hover(plot, event);
  else if (isResolved(x) && (!y || isResolved(y))) zoom(plot, x, y);
}

function save(plot) {
  const copy = plot.svg.cloneNode();
  draw({ ...plot, svg: copy, width: SAVED_WIDTH - 2 * SAVED_MARGIN, isSaved: true });
  const sheet = { x: -SAVED_MARGIN, y: -SAVED_MARGIN, width: SAVED_WIDTH, height: copy.viewBox.baseVal.height + 2 * SAVED_MARGIN };
  // The first element is the paper.
  for (const [key, value] of Object.entries(sheet)) copy.firstChild.setAttribute(key, value);
  copy.setAttribute("viewBox", Object.values(sheet).join(" "));
  copy.setAttribute("width", SAVED_WIDTH);
  copy.setAttribute("height", sheet.height);
  // XML allows no control characters, which a name from a file could hold.
  const text = new XMLSerializer().serializeToString(copy).replace(/\p{Cc}/gu, "\ufffd");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "image/svg+xml" }));
  link.download = `${plot.chart.title.toLowerCase().replace(/[^a-z0-9]+/g, "-")}.svg`;
  link.click();
}

function listen(plot) {
  const on = (name, handle) => plot.svg.addEventListener(name, handle);
  const entryOf = (event) => event.target.closest(".entry")?.dataset.name;
  on("pointerdown", (event) => {
    if (event.button !== 0 || entryOf(event) !== undefined) return;
    plot.dragStart = pointer(plot, event);
    plot.svg.setPointerCapture(event.pointerId);
  });
  const toggle = (name) => {
    if (!plot.hidden.delete(name)) plot.hidden.add(name);
    draw(plot);
  };
  on("click", (event) => entryOf(event) === undefined || toggle(entryOf(event)));
  on("keydown", (event) => {
    const name = entryOf(event);
    if (name === undefined || !["Enter", " "].includes(event.key)) return;
    event.preventDefault();
    toggle(name);
    [...plot.svg.querySelectorAll(".entry")].find((entry) => entry.dataset.name === name).focus();
  });
  on("pointermove", (event) => {
    clearPassing();
    if (!plot.dragStart) return hover(plot, event);
    const { across, up } = dragged(plot, pointer(plot, event));
    const d = across && box(...across, ...(up || [plot.frame.top, plot.frame.bottom]));
    if (d) add(plot.svg, "path", { d, fill: GREY, "fill-opacity": 0.2, class: "passing" });
  });
  on("pointerup", (event) => plot.dragStart && finishDrag(plot, event));
  on("pointercancel", () => (plot.dragStart = null));
  // A finger leaves as soon as it lifts, and its values stay until the next touch.
  on("pointerleave", (event) => event.pointerType === "touch" || clearPassing());
  on("dblclick", () => zoom(plot));
  plot.reset.addEventListener("click", () => zoom(plot));
  plot.figure.querySelector(".export").addEventListener("click", () => save(plot));
}

for (const plot of plots) {
  const linked = linkedTo(plot);
  plot.looks = looksOf(plot.chart);
  plot.whole = linked[0].whole ?? rangeOf(plot.chart.x, linked.flatMap((other) => horizontalValues(other.chart)), 0.02);
  listen(plot);
}

function fitAll(printedWidth) {
  // All are measured before any is drawn, since each measurement after a drawing lays the page out again.
  const widths = plots.map((plot) => printedWidth ?? plot.figure.clientWidth);
  plots.forEach((plot, index) => {
    if (plot.width === widths[index]) return;
    plot.width = widths[index];
    draw(plot);
  });
}

let folded = null;
fitAll();
new ResizeObserver(() => requestAnimationFrame(() => folded || fitAll())).observe(document.body);
addEventListener("pointerdown", clearPassing);
addEventListener("beforeprint", () => {
  folded = document.querySelectorAll("details:not([open])");
  folded.forEach((details) => (details.open = true));
  fitAll(PRINTED_WIDTH);
});
addEventListener("afterprint", () => {
  folded?.forEach((details) => (details.open = false));
  folded = null;
  fitAll();
});
