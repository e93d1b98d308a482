// One row's waterfall: from the base value, by each contribution, to the row's output.

import { axis, COLORS, contributionAxis, draw, labelledRows, plain } from "./charts.js";
import { byId, page, state } from "./data.js";
import { formatContribution, formatCount, formatNumber, formatOutput } from "./text.js";

const MAX_STEPS = 10;

const logistic = (slope) => ({
  toOutput: (margin) => 1 / (1 + Math.exp(-slope * margin)),
  toMargin: (probability) => Math.log(probability / (1 - probability)) / slope,
});
const LINKS = {
  "log-odds": logistic(1),
  "half log-odds": logistic(2),
  log: { toOutput: Math.exp, toMargin: Math.log },
};

/** Ticks for a range of margins, at round values of the output. */
function linkedTicks({ toOutput, toMargin }, low, high) {
  const round = (value) => Number(value.toPrecision(high - low > 2 ? 1 : high - low > 0.3 ? 2 : 4));
  const shares = byId("waterfall").clientWidth < 400 ? [0.15, 0.85] : [0.12, 0.5, 0.88];
  const outputs = shares.map((share) => {
    const value = toOutput(low + share * (high - low));
    return page.isProbability && value > 0.5 ? 1 - round(1 - value) : round(value);
  });
  return { tickvals: outputs.map(toMargin), ticktext: outputs.map((value) => formatOutput(value)) };
}

/** The strongest features, after the exposure and before the sum of the others. */
function stepsOf(row, features) {
  const { base, explained, link } = state.output;
  const steps = features.slice(0, MAX_STEPS).filter(({ value }) => value);
  const others = page.totalFeatures - steps.length;
  const rest = steps.reduce((left, { value }) => left - value, explained[row] - base[row]);
  if (steps.length === MAX_STEPS && others) {
    steps.push({ label: [formatCount(others, "other feature")], value: rest });
  }
  const offset = link === "log" && page.exposure ? Math.log(page.exposure[row]) : 0;
  if (offset) steps.unshift({ label: ["(exposure)"], value: offset });
  return { steps, start: base[row] - offset };
}

export function showWaterfall(row, features) {
  const { explained, predicted, link, quantity, unit } = state.output;
  const { steps, start } = stepsOf(row, features);
  const levels = [start];
  for (const { value } of steps) levels.push(levels.at(-1) + value);
  const [least, most] = [Math.min(...levels), Math.max(...levels)];
  const room = (most - least || 1) / 20;
  const range = [least - room, most + room];

  const ends = link
    ? [LINKS[link]?.toOutput(start) ?? start, predicted[row]].map((value) => formatOutput(value))
    : [start, explained[row]].map((value) => formatNumber(value, 4));
  const note = (text, y, place) => ({ text, y, showarrow: false, ...place });
  const at = (x) => ({ x, xanchor: x > (least + most) / 2 ? "right" : "left" });
  const texts = steps.map(formatContribution);
  const trace = {
    type: "waterfall",
    orientation: "h",
    base: start,
    x: steps.map(({ value }) => value),
    y: [...steps.keys()],
    hovertext: steps.map(({ label }, i) => `${plain(label.join(" "), 80)}: ${texts[i]}`),
    increasing: { marker: { color: COLORS.warm } },
    decreasing: { marker: { color: COLORS.accent } },
    connector: { line: { color: COLORS.other, width: 1 } },
  };
  const sizes = {
    type: "scatter",
    mode: "text",
    text: texts,
    textposition: "middle right",
    cliponaxis: false,
  };
  const { yaxis, margin } = labelledRows("waterfall", steps.map(({ label }) => label));
  const xaxis = LINKS[link]
    ? axis(`${quantity}, ${link} scale`, linkedTicks(LINKS[link], ...range))
    : contributionAxis(unit);
  const traces = [trace, { ...sizes, x: steps.map(() => range[1]), y: trace.y, hoverinfo: "skip" }];
  return draw("waterfall", "Contributions to this row's output", traces, {
    xaxis: { ...xaxis, range, zeroline: false, tickangle: 0 },
    yaxis: { ...yaxis, range: [steps.length + 0.4, -1.3] },
    margin: { ...margin, r: 10 + 7 * Math.max(0, ...texts.map((text) => text.length)) },
    height: 110 + 34 * steps.length,
    annotations: [
      note(`base ${ends[0]}`, -0.85, at(start)),
      note(`<b>this row ${ends[1]}</b>`, steps.length - 0.1, at(levels.at(-1))),
    ],
  });
}
