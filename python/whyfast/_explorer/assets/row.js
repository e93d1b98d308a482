// The view of one row: finding it, its reasons and its counterfactual.

import { allRows, byId, page, runOf, state } from "./data.js";
import {
  element,
  fillTable,
  formatContribution,
  formatCount,
  formatNumber,
  formatOutput,
  formatValue,
  offerColumns,
  shorten,
} from "./text.js";
import { showWaterfall } from "./waterfall.js";
import { showWhatIf } from "./what_if.js";

const LISTED_ROWS = 8;
const REASONS = 4;

/** The rows whose id has the search text, equal ones first; or else the top of the segment. */
function listedRows() {
  const { predicted, actual } = state.output;
  const wanted = byId("find").value.trim().toLowerCase();
  if (wanted) {
    const matches = allRows.filter((row) => page.ids[row].toLowerCase().includes(wanted));
    return matches.sort((a, b) => page.ids[a].length - page.ids[b].length);
  }
  const key = {
    highest: (row) => -predicted[row],
    lowest: (row) => predicted[row],
    error: (row) => -Math.abs(predicted[row] - actual[row]),
  }[byId("order").value];
  return state.segment.toSorted((a, b) => key(a) - key(b));
}

function showList(openRow) {
  const rows = listedRows();
  state.row ??= rows[0] ?? 0;
  const button = (row) => {
    const properties = { value: row, onclick: () => openRow(row) };
    const output = element("span", {}, formatOutput(state.output.predicted[row]));
    return element("button", properties, shorten(page.ids[row], 40), " ", output);
  };
  byId("row-list").replaceChildren(...rows.slice(0, LISTED_ROWS).map(button));
  const sampled = page.totalRows > allRows.length ? " The page holds a sample of the rows." : "";
  const matching = `${formatCount(rows.length, "row")} with this in the id.${sampled}`;
  const listed = `${Math.min(rows.length, LISTED_ROWS)} of ${formatCount(rows.length, "row")}.`;
  byId("found").textContent = byId("find").value.trim() ? matching : listed;
}

/** The row's features, the strongest first. */
function contributionsOf(row) {
  const { contributions, errors } = state.output;
  const describe = (name, feature) => {
    const columns = page.columns.filter((column) => column.feature === feature);
    const texts = columns.map((column) => formatValue(column, column.values[row]));
    const isGroup = columns.length > 1;
    return {
      name,
      label: isGroup ? [name] : [name, `= ${shorten(texts[0], 60)}`],
      text: isGroup ? columns.map(({ name }, i) => `${name} = ${texts[i]}`).join(", ") : texts[0],
      value: runOf(contributions, feature)[row],
      error: errors ? runOf(errors, feature)[row] : 0,
    };
  };
  return page.features.map(describe).sort((a, b) => Math.abs(b.value) - Math.abs(a.value));
}

function showReasons(row, features) {
  const { predicted, explained, actual, label, unit, link } = state.output;
  const outcome = page.columns.at(-1);
  byId("row-heading").textContent = `Row ${page.ids[row]}`;
  const sentences = [`The ${label} is `, element("b", {}, formatOutput(predicted[row])), "."];
  if (!link) sentences.push(` It comes from a ${unit} of ${formatNumber(explained[row], 4)}.`);
  if (actual && page.isClassifier) {
    sentences.push(` The actual class is ${formatValue(outcome, outcome.values[row])}.`);
  } else if (actual) sentences.push(` The actual value is ${formatOutput(actual[row])}.`);
  byId("row-summary").replaceChildren(...sentences);
  const inUnit = ["identity", "log"].includes(link) ? "" : ` in ${unit}`;
  const reason = (feature) => {
    const verb = feature.value > 0 ? "raises" : "lowers";
    const effect = ` ${verb} it (${formatContribution(feature)}${inUnit})`;
    return element("li", {}, element("b", {}, feature.label.join(" ")), effect);
  };
  byId("reasons").replaceChildren(...features.slice(0, REASONS).filter((x) => x.value).map(reason));
  const lines = features.map((each) => [each.name, each.text, formatContribution(each)]);
  fillTable("row-table", ["feature", "value", "contribution"], lines);
}

function showCounterfactual(row) {
  const { goals, changes, after } = page.counterfactuals;
  const [goal, edits] = [goals[row], changes[row]];
  const result = formatOutput(after[state.outputIndex][row]);
  let text = `These changes give ${goal}. The ${state.output.label} is then ${result}.`;
  if (!edits?.length) {
    text = edits ? `The row already has ${goal}.` : `No change was found that gives ${goal}.`;
  }
  byId("counterfactual").textContent = text;
  byId("changes").hidden = !edits?.length;
  fillTable(
    "changes",
    ["feature", "from", "to"],
    (edits ?? []).map((edit) => edit.map((x) => shorten(x, 80))),
  );
}

/** Return the function that draws the view. */
export function setUpRows(render, openRow) {
  offerColumns("moved", (column) => column.curves);
  if (!state.output.actual || (page.isClassifier && !page.isProbability)) {
    byId("order").lastElementChild.remove();
  }
  const markCurrent = () => {
    for (const button of byId("row-list").children) {
      button.ariaCurrent = Number(button.value) === state.row;
    }
  };
  byId("order").onchange = byId("find").oninput = () => {
    showList(openRow);
    markCurrent();
  };
  byId("find").onkeydown = ({ key }) =>
    key === "Enter" ? byId("row-list").firstChild?.click() : undefined;
  byId("moved").onchange = () => render(() => showWhatIf(state.row, render));
  return () => {
    showList(openRow);
    markCurrent();
    const { row } = state;
    const features = contributionsOf(row);
    showReasons(row, features);
    showCounterfactual(row);
    return Promise.all([showWhatIf(row, render), showWaterfall(row, features)]);
  };
}
