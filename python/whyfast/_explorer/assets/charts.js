// What all charts share: the style, the series for the segment and for all rows, and the axis of a
// column. plotly.js draws them.

import { allRows, byId, cached, page, state } from "./data.js";
import { binsOf, mean, sortedValues } from "./statistics.js";
import { element, formatValue, isInPoints, shorten } from "./text.js";

export const COLORS = {
  accent: "#0072b2",
  other: "#9aa5b0",
  dark: "#1c242c",
  navy: "#08417a",
  warm: "#d55e00",
};

/** Escape text for plotly, which reads some tags and entities. */
export const plain = (text, width = 60) =>
  shorten(text, width).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** The sets of rows to compare, the segment first. */
export function series() {
  if (state.segment === allRows) return [{ name: "All rows", rows: allRows, color: COLORS.accent }];
  return [
    { name: "Segment", rows: state.segment, color: COLORS.accent },
    { name: "All rows", rows: allRows, color: COLORS.other },
  ];
}

export function axis(title, options = {}) {
  return {
    title: { text: plain(title, 36), standoff: 8, font: { size: 12 } },
    gridcolor: "#edf0f3",
    zerolinecolor: "#b8c1ca",
    fixedrange: true,
    exponentformat: "B",
    ...options,
  };
}

const PERCENT = { tickformat: ".3~%" };
export const outputAxis = (title) => axis(title, page.isProbability ? PERCENT : {});
export const contributionAxis = (title) => axis(title, isInPoints() ? PERCENT : {});

/** The axis and the margin of a chart with a bar at each of 0, 1, ..., each with a line or two. */
export function labelledRows(id, labels) {
  const width = Math.min(Math.floor(byId(id).clientWidth / 17), 32);
  const fitted = labels.map((lines) => lines.join(" ").length > width ? lines : [lines.join(" ")]);
  const longest = Math.min(Math.max(0, ...fitted.flat().map((line) => line.length)), width);
  const yaxis = axis("", {
    tickvals: [...labels.keys()],
    ticktext: fitted.map((lines) => lines.map((line) => plain(line, width)).join("<br>")),
    ticklabelstandoff: 6,
    range: [labels.length - 0.4, -0.6],
    showgrid: false,
    zeroline: false,
  });
  return { yaxis, margin: { l: 16 + 7.2 * longest } };
}

/** Whether a column is drawn as levels, as one of very few numbers is too. */
const isDiscrete = cached((column) =>
  column.kind === "category" || new Set(sortedValues(column)).size <= 4
);

function levelAxis(column, labels) {
  const longest = Math.min(Math.max(...labels.map((label) => label.length)), 16);
  const isLong = longest * labels.length > 40;
  // Slanted labels read better, but many of them would overlap.
  const [angle, below, right] = labels.length > 8
    ? [-90, 7 * longest, 12]
    : [35, 4 * longest, 5 * longest];
  return {
    xaxis: axis(column.name, {
      tickvals: [...labels.keys()],
      ticktext: labels.map((label) => plain(label, 16)),
      tickangle: isLong ? angle : 0,
      tickfont: { size: labels.length > 16 ? 10 : 12 },
      range: [-0.6, labels.length - 0.4],
      showgrid: false,
      zeroline: false,
    }),
    ...(isLong && { margin: { b: 44 + below, r: right }, height: 230 + below }),
  };
}

/** The axis of a column of numbers, with a narrow second one for missing values. */
function numberAxis(column, hasMissing, range) {
  const type = column.kind === "date" ? "date" : "linear";
  const domain = [0, hasMissing ? 0.86 : 1];
  const xaxis = axis(column.name, { type, range, domain, zeroline: false });
  if (!hasMissing) return { xaxis };
  const ticks = { tickvals: [0], ticktext: ["missing"], range: [-0.6, 0.6], zeroline: false };
  return { xaxis, xaxis2: axis("", { domain: [0.89, 1], anchor: "y", ...ticks }) };
}

/** plotly would read a date's number in the reader's time zone, so it gets text. */
const coordinate = (column, value) =>
  column.kind === "date" && Number.isFinite(value) ? formatValue(column, value) : value;

/** The layout for some values of a column, and their positions in it. */
export function valueAxis(column, values) {
  if (isDiscrete(column)) {
    const labels = values.map((value) => formatValue(column, value));
    return { layout: levelAxis(column, labels), xs: [...values.keys()] };
  }
  const isMissing = values.map(Number.isNaN);
  const xs = values.map((value) => Number.isNaN(value) ? 0 : coordinate(column, value));
  return { layout: numberAxis(column, isMissing.includes(true)), xs, isMissing };
}

/** The layout for all rows of a column, with the positions of a row and of a bin's rows. */
export function binAxis(column) {
  const { labels, binOf, hasMissing } = binsOf(column);
  const jitter = (row) => 0.6 * ((row * 0.618034) % 1) - 0.3;
  if (isDiscrete(column)) {
    const rowX = (row) => binOf[row] + jitter(row);
    return { layout: levelAxis(column, labels), rowX, binXs: () => [...labels.keys()] };
  }
  const range = withoutLongTails(sortedValues(column));
  const clamp = (value) => range ? Math.min(Math.max(value, range[0]), range[1]) : value;
  const isMissing = labels.map((_, bin) => hasMissing && bin === labels.length - 1);
  const place = (value) => coordinate(column, value);
  return {
    layout: numberAxis(column, hasMissing),
    isClamped: Boolean(range),
    isMissing,
    rowX: (row) =>
      Number.isNaN(column.values[row]) ? jitter(row) : place(clamp(column.values[row])),
    binXs: (bins) =>
      bins.map((rows, i) => isMissing[i] ? 0 : place(mean(column.values, rows, clamp))),
  };
}

/** Return the range of the middle 98% of the values, if the others would crowd them together. */
function withoutLongTails(sorted) {
  const cut = Math.floor(sorted.length / 100);
  const [low, high] = [sorted[cut], sorted.at(-1 - cut)];
  return high > low && sorted.at(-1) - sorted[0] > 3 * (high - low) ? [low, high] : undefined;
}

/** Split a trace's points between the two axes of a column of numbers. */
export function onAxes({ x, y, text, customdata, ...style }, isMissing = []) {
  const part = (wanted) => {
    const keep = (items) => items?.filter((_, i) => Boolean(isMissing[i]) === wanted);
    return { x: keep(x), y: keep(y), text: keep(text), customdata: keep(customdata), ...style };
  };
  if (!isMissing.includes(true)) return [part(false)];
  return [part(false), { ...part(true), xaxis: "x2" }];
}

/** The style of means or outputs along a column. Levels have no line between them. */
export function curveStyle(column, name, color) {
  const isLevels = column && isDiscrete(column);
  return {
    name,
    mode: isLevels ? "markers" : "lines+markers",
    line: { color, width: 2.5 },
    marker: { color, size: isLevels ? 11 : 6, line: { color: "white", width: isLevels ? 1 : 0 } },
    connectgaps: true,
  };
}

/** List the named traces above a chart. plotly's own legend does not fit a narrow screen. */
function showKey(chart, traces) {
  const named = new Map(traces.filter(({ name }) => name).map((trace) => [trace.name, trace]));
  const entry = ({ name, marker, opacity = 1 }) => {
    const swatch = element("i", { style: `background: ${marker.color}; opacity: ${opacity}` });
    return element("span", {}, swatch, name);
  };
  const entries = named.size > 1
    ? [...named.keys()].sort().map((name) => entry(named.get(name)))
    : [];
  if (chart.previousElementSibling.className !== "key") {
    chart.before(element("p", { className: "key" }));
  }
  chart.previousElementSibling.replaceChildren(...entries);
}

/** Draw a chart. Traces have their hover text in `text`; `onClick` gets a point's `customdata`. */
export async function draw(id, description, traces, layout, onClick) {
  const chart = Object.assign(byId(id), { role: "img", ariaLabel: description });
  showKey(chart, traces);
  await globalThis.Plotly.react(
    chart,
    traces.map((trace) => ({ hoverinfo: "text", ...trace })),
    {
      width: chart.clientWidth,
      height: 230,
      font: { family: "system-ui, sans-serif", size: 12, color: "#3a444e" },
      hovermode: "closest",
      hoverlabel: { bgcolor: "white", bordercolor: "#b8c1ca", font: { color: COLORS.dark } },
      dragmode: false,
      showlegend: false,
      ...layout,
      margin: { l: 62, r: 12, t: 8, b: 44, autoexpand: false, ...layout.margin },
    },
    { displayModeBar: false, typesetMath: false, showTips: false },
  );
  chart.removeAllListeners("plotly_click");
  chart.on("plotly_click", ({ points: [{ customdata }] }) => {
    if (customdata !== undefined) onClick?.(customdata);
  });
}
