// Scales, ticks, and numbers as people read them.

"use strict";

const SECOND = 1e9;
const UNITS = {
  ns: [[1, "ns"], [1e3, "µs"], [1e6, "ms"], [SECOND, "s"]],
  elapsed: [[1e6, "ms"], [SECOND, "s"], [60 * SECOND, "min", 3], [3600 * SECOND, "h", 3]],
  bps: [[1, "bit/s"], [1e3, "kbit/s"], [1e6, "Mbit/s"], [1e9, "Gbit/s"], [1e12, "Tbit/s"]],
  bytes: [[1, "B"], [1e3, "kB", 20], [1e6, "MB"], [1e9, "GB"]],
  share: [[0.01, "%"]],
  count: [[1, ""]],
};
const CLOCK_STEPS_S = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];

function unitFor(unit, size) {
  return UNITS[unit].findLast(([factor, , from = 1]) => size >= factor * from) ?? UNITS[unit][0];
}

function digits(value, most) {
  return (value + 0).toLocaleString("en-US", { maximumSignificantDigits: most });
}

function utcText(ms) {
  const date = new Date(ms);
  return isNaN(date) ? "" : date.toISOString().replace("T", " ").replace("Z", "");
}

function valueText(axis, value, most = 7) {
  if (axis.unit === "name") return axis.names[value];
  if (axis.unit === "utc") return utcText(value);
  if (axis.unit === "count") return digits(value, 21);
  if (axis.unit === "bytes" && Number.isInteger(value) && most > 3) return `${digits(value, 21)} B`;
  const [factor, name] = value === 0 ? [1, ""] : unitFor(axis.unit, Math.abs(value));
  const text = digits(value / factor, axis.scale === "nines" ? 12 : most);
  return axis.unit === "share" ? `${text}%` : `${text} ${name}`.trim();
}

// From a value to its place along an even axis, and back.
function transform(axis) {
  switch (axis.scale) {
    case "log": return [Math.log10, (at) => 10 ** at];
    case "symlog": return [(value) => Math.asinh(value / axis.knee), (at) => Math.sinh(at) * axis.knee];
    case "nines": return [(share) => -Math.log10(1 - share), (at) => 1 - 10 ** -at];
    default: return [(value) => value, (at) => at];
  }
}

function makeScale(axis, [from, to], [start, end]) {
  const [even, back] = transform(axis);
  const slope = (end - start) / (even(to) - even(from));
  return {
    axis, from, to,
    at: (value) => start + (even(value) - even(from)) * slope,
    value: (pixel) => back(even(from) + (pixel - start) / slope),
  };
}

// The range that shows all of `values`, with `margin` of it spare at each end.
function rangeOf(axis, values, margin) {
  if (axis.unit === "name") return [-0.5, axis.names.length - 0.5];
  const [even, back] = transform(axis);
  let [low, high] = [Infinity, -Infinity];
  for (const at of values.map(even).filter(Number.isFinite)) [low, high] = [Math.min(low, at), Math.max(high, at)];
  if (low > high) [low, high] = [0, 1];
  if (axis.scale === "from-zero") [low, high] = [Math.min(low, 0), Math.max(high, 0)];
  if (axis.unit === "count" && axis.scale === "log") [low, high] = [-0.25, Math.max(high, 1)];
  if (low === 0 && high === 0) high = axis.unit === "share" ? 0.01 : 3;
  const spare = high > low ? (high - low) * margin : Math.max(Math.abs(high) * (axis.unit === "utc" ? 1e-9 : 0.05), 1e-3);
  return [back(low === 0 ? -spare / 2 : low - spare), back(high + spare)];
}

function roundStep(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * [1, 2, 5, 10].find((digit) => digit * power >= rough * 0.999);
}

function multiples(from, to, step) {
  const first = Math.ceil(from / step);
  const length = Math.min(Math.floor(to / step) - first + 1, 50);
  return Array.from({ length: length > 0 ? length : 0 }, (_, index) => (first + index) * step + 0);
}

function utcTicks({ axis, from, to }, wanted) {
  const rough = (to - from) / wanted / 1000;
  const seconds = rough < 1 ? Math.max(roundStep(rough), 0.001) : CLOCK_STEPS_S.find((step) => step >= rough);
  const step = 1000 * (seconds ?? 86400 * roundStep(rough / 86400));
  const part = step >= 864e5 ? [0, 10] : [11, step >= 6e4 ? 16 : step >= 1000 ? 19 : 23];
  const text = (value) => utcText(value).slice(...(value % 864e5 === 0 ? [0, 10] : part));
  const label = step >= 864e5 ? axis.label : `${axis.label}, from ${utcText(from).slice(0, 10)}`;
  return { label, ticks: multiples(from, to, step).map((value) => [value, text(value)]) };
}

// Evenly spaced, with their one unit in the axis's label.
function evenTicks({ axis, from, to }, wanted) {
  const [factor, name] = unitFor(axis.unit, Math.max(Math.abs(from), Math.abs(to)) / 1.2);
  const step = Math.max(roundStep((to - from) / factor / wanted), axis.unit === "count" ? 1 : 0);
  const decimals = Math.min(Math.max(0, -Math.floor(Math.log10(step) + 1e-9)), 12) || 0;
  const text = (value) => value.toLocaleString("en-US", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
  return {
    label: name ? `${axis.label} (${name})` : axis.label,
    ticks: multiples(from / factor, to / factor, step).map((value) => [value * factor, text(value)]),
  };
}

// Powers of ten, or also twice and five times them, as room allows. Each has its own unit.
function decadeTicks(scale, room) {
  const { axis, from, to } = scale;
  const powers = Array.from({ length: 24 }, (_, index) => 10 ** (index - 6));
  const candidates = (leads) => {
    const all = powers.flatMap((power) => leads.map((lead) => Number((lead * power).toPrecision(1))));
    if (axis.scale === "nines") return [0, 0.5, ...powers.slice(7, 18).map((power) => 1 - 1 / power)];
    if (axis.scale === "log") return all.filter((value) => axis.unit !== "count" || value >= 1);
    const beyond = all.filter((value) => value >= axis.knee);
    return [...beyond.map((value) => -value).reverse(), 0, ...beyond];
  };
  const inView = (leads) => candidates(leads).filter((value) => value >= from && value <= to);
  const apart = (a, b) => Math.abs(scale.at(a) - scale.at(b)) >= room;
  const fine = inView([1, 2, 5]);
  if (fine.every((value, index) => index === 0 || apart(value, fine[index - 1]))) return fine;
  // Outwards from zero, so that both sides keep the same ticks.
  const kept = [];
  for (const value of inView([1]).sort((a, b) => Math.abs(a) - Math.abs(b))) {
    if (kept.every((other) => apart(value, other))) kept.push(value);
  }
  return kept.sort((a, b) => a - b);
}

// The axis's label, and a [value, text] for each tick, at least about `room` pixels apart.
function ticksOf(scale, room) {
  const { axis, from, to } = scale;
  const wanted = Math.abs(scale.at(to) - scale.at(from)) / room / 1.4;
  if (axis.unit === "name") {
    return { label: axis.label, ticks: axis.names.map((name, index) => [index, name]).filter(([at]) => at > from && at < to) };
  }
  if (axis.unit === "utc") return utcTicks(scale, wanted);
  const decades = ["log", "symlog", "nines"].includes(axis.scale) ? decadeTicks(scale, room) : [];
  if (decades.length < 2) return evenTicks(scale, axis.scale === "nines" ? 2 : wanted);
  return { label: axis.label, ticks: decades.map((value) => [value, valueText(axis, value, 3)]) };
}
