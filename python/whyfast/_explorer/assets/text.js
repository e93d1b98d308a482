// Numbers as text, and text as elements. Nothing here parses markup.

import { byId, cached, page, state } from "./data.js";

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(globalThis.document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function fillTable(id, headings, lines) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  byId(id).replaceChildren(
    element("thead", {}, row("th", headings)),
    element("tbody", {}, ...lines.map((cells) => row("td", cells))),
  );
}

/** Offer columns in a `select`, whose values are their indices in `page.columns`. */
export function offerColumns(id, isOffered) {
  const option = (column, value) =>
    isOffered(column) ? [element("option", { value }, shorten(column.name, 60))] : [];
  byId(id).replaceChildren(...page.columns.flatMap(option));
}

export const chosenColumn = (id) => page.columns[byId(id).value];

export function shorten(text, width) {
  const letters = [...text];
  if (letters.length <= width) return text;
  const half = Math.floor(width / 2);
  return `${letters.slice(0, half).join("")}…${letters.slice(1 - half).join("")}`;
}

const formatters = new Map();

function withDecimals(value, decimals) {
  const digits = Math.min(Math.max(decimals, 0), 20);
  if (!formatters.has(digits)) {
    const options = { maximumFractionDigits: digits, signDisplay: "negative" };
    formatters.set(digits, new Intl.NumberFormat("en-US", options));
  }
  return formatters.get(digits).format(value).replace("-", "−");
}

const magnitude = (value) => Math.floor(Math.log10(Math.abs(value) || 1));

/** Format a number to some significant digits, but with all of its whole part. */
export function formatNumber(value, digits = 3) {
  if (Number.isNaN(value)) return "–";
  if (Number.isFinite(value) && (magnitude(value) < -5 || magnitude(value) > 14)) {
    return value.toExponential(digits - 1).replaceAll("-", "−");
  }
  return withDecimals(value, digits - 1 - magnitude(value));
}

/** Whether contributions add up to a probability, and so are in percentage points. */
export const isInPoints = () => page.isProbability && state.output.link === "identity";

export const formatSize = (size, digits) =>
  isInPoints() && !Number.isNaN(size)
    ? `${formatNumber(100 * size, digits)}%`
    : formatNumber(size, digits);

export const formatSigned = (value) => (value > 0 ? "+" : "") + formatSize(value);

/** Format one row's contribution. On the log scale it is a factor. */
export function formatContribution({ value, error }) {
  const isFactor = state.output.link === "log";
  const size = isFactor ? `× ${formatNumber(Math.exp(value), 4)}` : formatSigned(value);
  const margin = 1.96 * error * (isFactor ? Math.exp(value) : 1);
  return error === 0 || error === undefined ? size : `${size} ± ${formatSize(margin, 2)}`;
}

export const formatCount = (count, noun) =>
  `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Format a model's output. `decimals` is the precision of a rounded one. */
export function formatOutput(value, decimals) {
  if (Number.isNaN(value)) return "–";
  if (page.isProbability) {
    const places = decimals ?? Math.min(Math.max(3, 1 - magnitude(Math.min(value, 1 - value))), 6);
    return `${withDecimals(100 * value, places - 2)}%`;
  }
  const finest = Math.max(3 - magnitude(value), state.output.decimals[0] - 1);
  return withDecimals(value, decimals ?? finest);
}

const holdsYears = cached(({ values }) =>
  values.every((x) => Number.isNaN(x) || (Number.isInteger(x) && x >= 1500 && x < 2200))
);

export function formatValue(column, value) {
  if (Number.isNaN(value)) return "missing";
  if (column.kind === "category") return column.levels[value];
  if (column.kind === "date") {
    return new Date(value).toISOString().slice(0, 19).replace("T", " ").replace(" 00:00:00", "");
  }
  return holdsYears(column) ? String(value) : formatNumber(value, 6);
}
