// The view of what drives the model: a summary, importance, and one feature's dependence plots.

import {
  binAxis,
  COLORS,
  contributionAxis,
  curveStyle,
  draw,
  labelledRows,
  onAxes,
  outputAxis,
  plain,
  series,
  valueAxis,
} from "./charts.js";
import { allRows, byId, curvesOf, page, runOf, state } from "./data.js";
import { binsOf, mean, measures, splitByBin } from "./statistics.js";
import {
  chosenColumn,
  element,
  fillTable,
  formatCount,
  formatNumber,
  formatOutput,
  formatSigned,
  formatSize,
  formatValue,
  offerColumns,
} from "./text.js";

const MAX_BARS = 20;
/** More dots would slow the chart, and show no more. The means are of all rows. */
const MAX_DOTS = 700;

function showSummary() {
  const { output } = state;
  const figures = [
    ["rows", (rows) => formatNumber(rows.length)],
    [`mean ${output.quantity}`, (rows) => formatOutput(mean(output.predicted, rows))],
  ];
  if (output.actual) {
    const [name] = measures(output, []).keys();
    const format = page.isClassifier && !page.isProbability ? formatNumber : formatOutput;
    figures.push(
      [
        page.isClassifier ? "actual share" : "actual mean",
        (rows) => format(mean(output.actual, rows)),
      ],
      [name, (rows) => formatNumber(measures(output, rows).get(name))],
    );
  }
  const card = ([name, compute]) => {
    const [own, all] = series().map(({ rows }) => compute(rows));
    const lines = all ? [own, `all rows: ${all}`] : [own];
    return element("div", {}, element("dt", {}, name), ...lines.map((x) => element("dd", {}, x)));
  };
  byId("summary").replaceChildren(...figures.map(card));
}

function showImportance(chooseFeature) {
  const { contributions, unit } = state.output;
  const sets = series().map((set) => ({
    ...set,
    sizes: page.features.map((_, i) => mean(runOf(contributions, i), set.rows, Math.abs)),
  }));
  const ranked = [...page.features.keys()].sort((a, b) => sets[0].sizes[b] - sets[0].sizes[a]);
  const lines = ranked.map((i) => [page.features[i], ...sets.map((s) => formatSize(s.sizes[i]))]);
  fillTable("importance-table", ["feature", ...sets.map(({ name }) => name)], lines);
  const top = ranked.slice(0, MAX_BARS);
  const traces = sets.map(({ name, color, sizes }) => ({
    type: "bar",
    orientation: "h",
    name,
    x: top.map((i) => sizes[i]),
    y: [...top.keys()],
    customdata: top,
    hovertext: top.map((i) => `${plain(page.features[i])}: ${formatSize(sizes[i])}`),
    marker: { color },
  }));
  return draw("importance", "Importance of each feature", traces, {
    ...labelledRows("importance", top.map((i) => [page.features[i]])),
    xaxis: contributionAxis(unit),
    height: 60 + Math.min(48 * top.length, 600),
    bargap: 0.3,
  }, chooseFeature);
}

function showDependence(column, openRow) {
  const { contributions, unit } = state.output;
  const values = runOf(contributions, column.feature);
  const { layout, rowX, binXs, isMissing, isClamped } = binAxis(column);
  const { labels } = binsOf(column);
  const { segment } = state;
  const count = Math.min(segment.length, MAX_DOTS);
  const dots = Array.from(
    { length: count },
    (_, i) => segment[Math.floor(i * segment.length / count)],
  );
  const cloud = onAxes({
    mode: "markers",
    x: dots.map(rowX),
    y: dots.map((row) => values[row]),
    customdata: dots,
    text: dots.map((row) =>
      `Row ${plain(page.ids[row])}<br>${plain(formatValue(column, column.values[row]))}: ` +
      formatSigned(values[row])
    ),
    marker: { color: "rgba(86, 170, 225, 0.45)", size: 6 },
  }, isMissing && dots.map((row) => Number.isNaN(column.values[row])));
  const sets = series().map((set) => {
    const bins = splitByBin(column, set.rows);
    return { ...set, x: binXs(bins), y: bins.map((rows) => mean(values, rows)) };
  });
  const curves = sets.toReversed().flatMap(({ name, color, x, y }) => {
    const style = curveStyle(
      column,
      `${name}: mean`,
      color === COLORS.other ? "#6b7682" : COLORS.navy,
    );
    return onAxes({ ...style, x, y, hoverinfo: "skip" }, isMissing);
  });
  const lines = labels.map((label, i) => [label, ...sets.map(({ y }) => formatSigned(y[i]))]);
  fillTable("dependence-table", ["value", ...sets.map(({ name }) => name)], lines);
  const share = (count < segment.length ? `${count} of ` : "") + formatCount(segment.length, "row");
  const group = page.features[column.feature];
  byId("dependence-note").textContent = [
    group === column.name ? "" : `It counts for all of ${group}.`,
    `Dots are ${share}; click one to open it. Dark marks are means.`,
    isClamped ? "Extreme values are drawn at the edge." : "",
  ].join(" ");
  const description = `Contribution of ${column.name} against its value`;
  const yaxis = contributionAxis(unit);
  return draw("dependence", description, [...cloud, ...curves], { ...layout, yaxis }, openRow);
}

async function showPartialDependence(column) {
  const { label, quantity } = state.output;
  byId("partial").hidden = byId("partial-table").parentElement.hidden = !column.curves;
  byId("partial-note").textContent = column.curves
    ? `The mean ${label} if every row had this value, and kept its others.`
    : "The page has no room for the curves of this feature.";
  if (!column.curves) return;
  const curves = await curvesOf(column);
  const points = [...column.curves.points];
  const { layout, xs, isMissing } = valueAxis(column, points);
  const names = points.map((point) => formatValue(column, point));
  const decimals = allRows.reduce((least, row) => Math.min(least, state.output.decimals[row]), 99);
  const format = (value) =>
    formatOutput(Math.round(value * 10 ** decimals) / 10 ** decimals, decimals);
  const sets = series().map((set) => ({
    ...set,
    y: points.map((_, i) => mean(runOf(curves, i), set.rows)),
  }));
  const traces = sets.toReversed().flatMap(({ name, color, y }) => {
    const text = y.map((value, i) => `${plain(names[i])}: ${format(value)}`);
    return onAxes({ ...curveStyle(column, name, color), x: xs, y, text }, isMissing);
  });
  const lines = names.map((name, i) => [name, ...sets.map(({ y }) => format(y[i]))]);
  fillTable("partial-table", ["value", ...sets.map(({ name }) => name)], lines);
  const yaxis = outputAxis(quantity);
  return draw("partial", `Partial dependence on ${column.name}`, traces, { ...layout, yaxis });
}

/** Return the function that draws the view. */
export function setUpDrivers(render, openRow) {
  offerColumns("feature", (column) => column.feature !== null);
  const showFeature = () => {
    const column = chosenColumn("feature");
    return Promise.all([showPartialDependence(column), showDependence(column, openRow)]);
  };
  const chooseFeature = (feature) => {
    byId("feature").value = page.columns.findIndex((column) => column.feature === feature);
    render(showFeature);
  };
  byId("feature").onchange = () => render(showFeature);
  return () => Promise.all([showFeature(), showSummary(), showImportance(chooseFeature)]);
}
