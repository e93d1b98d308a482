// The view of performance: measures, calibration, and actual against predicted along a column.

import {
  axis,
  binAxis,
  COLORS,
  curveStyle,
  draw,
  onAxes,
  outputAxis,
  plain,
  series,
} from "./charts.js";
import { byId, page, state } from "./data.js";
import { binsOf, meanRate, measures, splitByBin } from "./statistics.js";
import { chosenColumn, fillTable, formatNumber, formatOutput, offerColumns } from "./text.js";

const MAX_GROUPS = 10, MIN_GROUP_ROWS = 20;
const perExposure = page.exposure ? " per exposure" : "";
/** A classifier's scores are in other units than the share of a class. */
const isScore = page.isClassifier && !page.isProbability;

function showMeasures() {
  const sets = series();
  const found = sets.map(({ rows }) => measures(state.output, rows));
  const lines = [...found[0].keys()].map((name) => [
    name,
    ...found.map((each) => formatNumber(each.get(name), 4)),
  ]);
  const counts = ["rows", ...sets.map(({ rows }) => formatNumber(rows.length))];
  fillTable("measures", ["measure", ...sets.map(({ name }) => name)], [counts, ...lines]);
}

/** Cut rows into equal groups by their prediction. Equal predictions stay together. */
function groupsOf(rows) {
  const rates = state.output.predicted.map((value, row) => value / (page.exposure?.[row] ?? 1));
  const ascending = rows.toSorted((a, b) => rates[a] - rates[b]);
  const count = Math.min(Math.floor(rows.length / MIN_GROUP_ROWS), MAX_GROUPS) || 1;
  const groups = [];
  ascending.forEach((row, i) => {
    const isFull = i >= groups.length * rows.length / count;
    if (isFull && rates[row] !== rates[ascending[i - 1]]) groups.push([]);
    groups.at(-1).push(row);
  });
  return groups;
}

function showCalibration() {
  const { actual, predicted, label } = state.output;
  const lines = [];
  const traces = series().map(({ name, color, rows }) => {
    const groups = groupsOf(rows);
    const [x, y] = [predicted, actual].map((values) => groups.map((bin) => meanRate(values, bin)));
    const texts = groups.map((_, i) => [formatOutput(x[i]), formatOutput(y[i])]);
    lines.push(...groups.map((bin, i) => [name, formatNumber(bin.length), ...texts[i]]));
    const text = texts.map(([expected, found]) => `predicted ${expected}, actual ${found}`);
    return { ...curveStyle(null, name, color), x, y, text };
  });
  fillTable("calibration-table", ["of", "rows", "predicted", "actual"], lines);
  const xs = traces.flatMap(({ x }) => x).filter(Number.isFinite);
  const ends = [Math.min(...xs), Math.max(...xs)];
  const line = { color: COLORS.dark, width: 1, dash: "dot" };
  if (!isScore) traces.push({ mode: "lines", x: ends, y: ends, line, hoverinfo: "skip" });
  byId("calibration-note").textContent = `Each mark is a group of rows with a similar ${label}.` +
    (isScore ? "" : " On the dotted line, the model is right on average.");
  return draw("calibration", "Actual against predicted", traces.reverse(), {
    xaxis: outputAxis(`predicted${perExposure}`),
    yaxis: outputAxis(`actual${perExposure}`),
    height: 290,
  });
}

function showByColumn() {
  const column = chosenColumn("by-column");
  const { actual, predicted } = state.output;
  const { layout, binXs, isMissing } = binAxis(column);
  const { labels } = binsOf(column);
  const kinds = [["actual", actual, COLORS.warm], ["predicted", predicted, COLORS.accent]];
  const sets = series();
  const curves = sets.flatMap(({ name, rows }, index) => {
    const bins = splitByBin(column, rows);
    return kinds.slice(0, isScore ? 1 : 2).map(([kind, values, color]) => {
      const y = bins.map((bin) => meanRate(values, bin));
      const text = bins.map((bin, i) =>
        `${plain(labels[i])}: ${kind} ${formatOutput(y[i])}, ${formatNumber(bin.length)} rows`
      );
      const style = curveStyle(column, sets.length > 1 ? `${name}: ${kind}` : kind, color);
      return { ...style, opacity: index ? 0.3 : 1, x: binXs(bins), y, text };
    });
  });
  const lines = labels.map((label, i) => [label, ...curves.map(({ y }) => formatOutput(y[i]))]);
  fillTable("by-table", ["value", ...curves.map(({ name }) => name)], lines);
  const traces = curves.flatMap((curve) => onAxes(curve, isMissing));
  const yaxis = isScore ? axis("actual share") : outputAxis(`mean${perExposure}`);
  const description = `Actual and predicted by ${column.name}`;
  const height = 320 + (layout.height ? layout.margin.b / 2 : 0);
  return draw("by", description, traces, { ...layout, yaxis, height });
}

/** Return the function that draws the view. */
export function setUpPerformance(render) {
  offerColumns("by-column", () => true);
  byId("by-column").onchange = () => render(showByColumn);
  return () => Promise.all([showMeasures(), showCalibration(), showByColumn()]);
}
