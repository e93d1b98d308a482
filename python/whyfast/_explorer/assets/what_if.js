// One row's output as one feature moves, from the curves that were computed beforehand.

import { COLORS, curveStyle, draw, onAxes, outputAxis, plain, valueAxis } from "./charts.js";
import { byId, curvesOf, runOf, state } from "./data.js";
import { chosenColumn, element, formatOutput, formatValue, shorten } from "./text.js";

/** The slider stops at the curve's points and at the row's own value: no output is interpolated. */
export async function showWhatIf(row, render) {
  const column = chosenColumn("moved");
  const { predicted, decimals, label, quantity } = state.output;
  const curves = await curvesOf(column);
  const own = { value: column.values[row], output: predicted[row] };
  const stops = [...column.curves.points]
    .map((value, i) => ({ value, output: runOf(curves, i)[row], decimals: decimals[row] }))
    .filter(({ value }) => value !== own.value && !Object.is(value, own.value))
    .concat(own)
    .sort((a, b) => Number.isNaN(a.value) - Number.isNaN(b.value) || a.value - b.value);
  const { layout, xs, isMissing } = valueAxis(column, stops.map(({ value }) => value));
  const y = stops.map(({ output }) => output);
  const names = stops.map(({ value }) => shorten(formatValue(column, value), 60));
  const outputs = stops.map((stop) => formatOutput(stop.output, stop.decimals));
  const text = names.map((name, i) => `${plain(name)}: ${outputs[i]}`);
  const slider = Object.assign(byId("slider"), { max: stops.length - 1 });
  const marked = (i, name, marker) => {
    const xaxis = isMissing?.[i] ? "x2" : "x";
    return { name, mode: "markers", x: [xs[i]], y: [y[i]], xaxis, marker, hoverinfo: "skip" };
  };
  const showStop = () => {
    const i = slider.valueAsNumber;
    slider.ariaValueText = names[i];
    byId("what-if").replaceChildren(
      stops[i] === own ? "At its own value, " : "At ",
      element("b", {}, names[i]),
      `, the ${label} ${stops[i] === own ? "is" : "would be"} `,
      element("b", {}, outputs[i]),
      ".",
    );
    const curve = {
      ...curveStyle(column, "", COLORS.accent),
      x: xs,
      y,
      text,
      customdata: [...y.keys()],
    };
    const traces = [
      ...onAxes(curve, isMissing),
      marked(stops.indexOf(own), "this row", { color: COLORS.dark, size: 10, symbol: "diamond" }),
      marked(i, "moved", {
        color: COLORS.warm,
        size: 17,
        symbol: "circle-open",
        line: { width: 3 },
      }),
    ];
    const yaxis = outputAxis(quantity);
    return draw(
      "curve",
      `This row's output along ${column.name}`,
      traces,
      { ...layout, yaxis },
      (stop) => {
        slider.value = stop;
        render(showStop);
      },
    );
  };
  slider.value = stops.indexOf(own);
  slider.oninput = () => render(showStop);
  return showStop();
}
