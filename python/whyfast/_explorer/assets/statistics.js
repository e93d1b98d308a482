// Weighted means, bins and measures of performance, over any list of rows.

import { allRows, cached, page } from "./data.js";
import { formatValue } from "./text.js";

const MAX_BINS = 15;
const weights = page.weights ?? new Float64Array(allRows.length).fill(1);

export function mean(values, rows, transform = (value) => value) {
  let sum = 0, total = 0;
  for (const row of rows) {
    sum += weights[row] * transform(values[row]);
    total += weights[row];
  }
  return sum / total;
}

/** The mean for a unit of exposure, if the rows have exposures. */
export const meanRate = (values, rows) =>
  mean(values, rows) / (page.exposure ? mean(page.exposure, rows) : 1);

/** The area under the ROC curve. Tied predictions count half. */
function areaUnderCurve({ actual, predicted }, rows) {
  const ascending = rows.toSorted((a, b) => predicted[a] - predicted[b]);
  let area = 0, positives = 0, negatives = 0, tiedPositives = 0, tiedNegatives = 0;
  ascending.forEach((row, i) => {
    tiedPositives += weights[row] * actual[row];
    tiedNegatives += weights[row] * (1 - actual[row]);
    if (predicted[ascending[i + 1]] === predicted[row]) return;
    area += tiedPositives * (negatives + tiedNegatives / 2);
    positives += tiedPositives;
    negatives += tiedNegatives;
    tiedPositives = tiedNegatives = 0;
  });
  return area / (positives * negatives);
}

/** What `Outcomes.measures` gives for some rows, from the terms that it computed for each. */
export function measures(output, rows) {
  const { actual, predicted, terms } = output;
  const found = new Map(page.isClassifier ? [["AUC", areaUnderCurve(output, rows)]] : []);
  const meanActual = mean(actual, rows);
  for (const [name, values] of Object.entries(terms)) found.set(name, mean(values, rows));
  const squared = found.get("squared error");
  if (found.delete("squared error")) {
    found.set("RMSE", Math.sqrt(squared));
    found.set("R²", 1 - squared / (mean(actual, rows, (y) => (y - meanActual) ** 2) || NaN));
  }
  if (output.hasRatio) found.set("actual / predicted", meanActual / (mean(predicted, rows) || NaN));
  return found;
}

export const sortedValues = cached((column) => column.values.filter(Number.isFinite).sort());

/** A category's codes with their numbers of rows, the commonest first. */
export const levelCounts = cached((column) => {
  const counts = column.levels.map((_, code) => ({ code, count: 0 }));
  for (const code of sortedValues(column)) counts[code].count++;
  return counts.sort((a, b) => b.count - a.count);
});

/** Cut all rows into bins of a column: `labels`, and each row's bin in `binOf`. */
export const binsOf = cached((column) => {
  const { labels, locate } = column.kind === "category" ? levelBins(column) : numberBins(column);
  const binOf = column.values.map((value) => Number.isNaN(value) ? labels.length : locate(value));
  const hasMissing = binOf.includes(labels.length);
  return { labels: hasMissing ? [...labels, "missing"] : labels, binOf, hasMissing };
});

function levelBins(column) {
  const codes = levelCounts(column).slice(0, MAX_BINS).map(({ code }) => code);
  const others = column.levels.length - codes.length;
  if (column.isOrdered || !others) codes.sort((a, b) => a - b);
  const labels = codes.map((code) => column.levels[code]);
  return {
    labels: others ? [...labels, `(${others} more)`] : labels,
    locate: (code) => codes.includes(code) ? codes.indexOf(code) : codes.length,
  };
}

function numberBins(column) {
  const sorted = sortedValues(column);
  let ends = [...new Set(sorted)];
  if (ends.length > MAX_BINS) {
    const quantile = (_, i) => sorted[Math.ceil((i + 1) * sorted.length / MAX_BINS) - 1];
    ends = [...new Set(Array.from({ length: MAX_BINS }, quantile))];
  }
  const labels = ends.map((end, i) => {
    const start = i ? sorted.find((value) => value > ends[i - 1]) : sorted[0];
    return [...new Set([start, end])].map((value) => formatValue(column, value)).join(" to ");
  });
  const locate = (value) =>
    value > ends.at(-1) ? ends.length - 1 : ends.findIndex((end) => value <= end);
  return { labels, locate: (value) => Math.max(locate(value), 0) };
}

/** Return the rows in each of a column's bins. */
export function splitByBin(column, rows) {
  const { labels, binOf } = binsOf(column);
  const bins = labels.map(() => []);
  for (const row of rows) bins[binOf[row]]?.push(row);
  return bins;
}
