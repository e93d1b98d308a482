// Joins the views: the tabs, the choice of output, and when to draw.

import { allRows, byId, page, state } from "./data.js";
import { setUpDrivers } from "./drivers.js";
import { setUpFilters } from "./filters.js";
import { setUpPerformance } from "./performance.js";
import { setUpRows } from "./row.js";
import { element, formatCount, formatNumber } from "./text.js";

const { body } = globalThis.document;
const pending = new Set();
let isDrawing = false;

/** Draw the open view, or a part of it. Drawings take turns, and one that waits runs only once. */
async function render(show = views[state.tab]) {
  pending.add(show);
  if (isDrawing) return;
  body.ariaBusy = isDrawing = true;
  try {
    for (const next of pending) {
      pending.delete(next);
      await next();
    }
  } finally {
    body.ariaBusy = isDrawing = false;
  }
}

function openTab(name) {
  state.tab = name;
  for (const each of Object.keys(views)) {
    byId(each).hidden = each !== name;
    Object.assign(byId(`${each}-tab`), {
      ariaSelected: each === name,
      tabIndex: each === name ? 0 : -1,
    });
  }
  render();
}

function openRow(row) {
  state.row = row;
  openTab("rows");
  byId("row-heading").focus();
}

function describePage() {
  const held = allRows.length < page.totalRows
    ? `a random ${formatNumber(allRows.length)} of`
    : "all";
  const kept = page.features.length < page.totalFeatures ? `${page.features.length} of ` : "";
  const rows = `${held} ${formatCount(page.totalRows, "row")}`;
  const features = kept + formatCount(page.totalFeatures, "feature");
  const weighted = page.weights ? " Means and measures are weighted." : "";
  const explains = page.outputs.length === 1 ? ` It explains the ${state.output.label}.` : "";
  byId("holds").textContent = `This page holds ${rows}, with ${features}.${explains}${weighted}`;
  byId("method").textContent = page.method;
}

const views = { drivers: setUpDrivers(render, openRow) };
if (state.output.actual) views.performance = setUpPerformance(render);
else byId("performance-tab").remove();
views.rows = setUpRows(render, openRow);

Object.keys(views).forEach((name, i, names) => {
  const tab = byId(`${name}-tab`);
  tab.onclick = () => openTab(name);
  tab.onkeydown = ({ key }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (!step) return;
    const next = names.at((i + step) % names.length);
    openTab(next);
    byId(`${next}-tab`).focus();
  };
});

byId("output-choice").hidden = page.outputs.length === 1;
byId("output").append(...page.outputs.map(({ label }) => element("option", {}, label)));
byId("output").onchange = ({ target }) => {
  state.outputIndex = target.selectedIndex;
  render();
};

let drawnWidth = body.clientWidth;
new globalThis.ResizeObserver(() => {
  if (drawnWidth !== body.clientWidth) setTimeout(() => render());
  drawnWidth = body.clientWidth;
}).observe(body);

describePage();
setUpFilters(() => render());
openTab("drivers");
