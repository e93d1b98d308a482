// The filters, which together choose the segment. Each is a set of controls and a test of a value.

import { allRows, byId, page, state } from "./data.js";
import { levelCounts, sortedValues } from "./statistics.js";
import {
  chosenColumn,
  element,
  formatCount,
  formatNumber,
  formatValue,
  offerColumns,
  shorten,
} from "./text.js";

const MAX_LISTED_LEVELS = 100;
const DAY = 86_400_000;
const filters = new Set();

// Each kind returns its controls, and `test()`, which gives null while they are blank.

function rangeControls(column) {
  const sorted = sortedValues(column);
  const isDate = column.kind === "date";
  const [from, to] = [sorted[0], sorted.at(-1)].map((end) =>
    element("input", {
      type: column.kind,
      step: "any",
      placeholder: end === undefined ? "" : formatValue(column, end),
    })
  );
  const labels = [element("label", {}, "From", from), element("label", {}, "To", to)];
  const test = () => {
    // A blank end is NaN, and so excludes nothing. The last day counts to its end.
    const ends = [from.valueAsNumber, to.valueAsNumber + (isDate ? DAY - 0.001 : 0)];
    // In the column's precision, so that 0.1 includes a float32 of 0.1.
    const [low, high] = column.values.constructor.from(ends);
    if (Number.isNaN(low) && Number.isNaN(high)) return null;
    return (value) => !(Number.isNaN(value) || value < low || value > high);
  };
  return { controls: element("div", { className: isDate ? "" : "inline" }, ...labels), test };
}

function levelControls(column) {
  const counts = levelCounts(column).toSorted((a, b) => a.code - b.code);
  const boxes = counts.map(() => element("input", { type: "checkbox" }));
  const labels = counts.map(({ code, count }) => {
    const name = ` ${shorten(column.levels[code], 60)} `;
    return element("label", {}, boxes[code], name, element("span", {}, formatNumber(count)));
  });
  const test = () => {
    const isChosen = boxes.map((box) => box.checked);
    return isChosen.includes(true) ? (code) => isChosen[code] : null;
  };
  return { controls: element("div", { className: "levels" }, ...labels), test };
}

function textControls(column) {
  const input = element("input", { type: "search" });
  const test = () => {
    const wanted = input.value.toLowerCase();
    const matches = column.levels.map((level) => level.toLowerCase().includes(wanted));
    return wanted ? (code) => matches[code] : null;
  };
  return { controls: element("label", {}, "Contains", input), test };
}

function addFilter(column, onChange) {
  const kind = column.levels?.length > MAX_LISTED_LEVELS ? textControls : levelControls;
  const { controls, test } = (column.levels ? kind : rangeControls)(column);
  const missing = element("input", { type: "checkbox" });
  const filter = { column, test, missing };
  const remove = element("button", { ariaLabel: `Remove the filter on ${column.name}` }, "×");
  const box = element("fieldset", {}, element("legend", {}, column.name), controls);
  if (column.values.includes(NaN)) box.append(element("label", {}, missing, " Value is missing"));
  box.append(remove);
  box.oninput = onChange;
  remove.onclick = () => {
    filters.delete(filter);
    box.remove();
    byId("filter-column").focus();
    onChange();
  };
  filters.add(filter);
  byId("filters").append(box);
  box.querySelector("input")?.focus();
}

function applyFilters() {
  let rows = allRows;
  for (const { column: { values }, test, missing: { checked } } of filters) {
    const passes = test();
    if (!passes && !checked) continue;
    rows = rows.filter((row) => Number.isNaN(values[row]) ? checked : passes?.(values[row]));
  }
  state.segment = rows;
  const all = formatCount(page.ids.length, "row");
  byId("segment-size").textContent = `${
    rows === allRows ? "All" : `${formatNumber(rows.length)} of`
  } ${all}`;
}

export function setUpFilters(render) {
  offerColumns("filter-column", () => true);
  byId("add-filter").onclick = () =>
    addFilter(chosenColumn("filter-column"), () => {
      applyFilters();
      render();
    });
  applyFilters();
}
