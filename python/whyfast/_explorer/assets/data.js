// The data that `content.py` wrote into the page, and what the reader has chosen.

const ARRAY_TYPES = { float32: Float32Array, float64: Float64Array, uint32: Uint32Array };

/** Undo `pack_array` or `pack_json`. */
async function unpack({ type, packed }) {
  const text = atob(packed);
  const compressed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) compressed[i] = text.charCodeAt(i);
  const stream = new Response(compressed).body.pipeThrough(new DecompressionStream("deflate"));
  if (type === "json") return new Response(stream).json();
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const size = ARRAY_TYPES[type].BYTES_PER_ELEMENT;
  const count = planes.length / size;
  const bytes = new Uint8Array(planes.length);
  for (let byte = 0; byte < size; byte++) {
    for (let i = 0; i < count; i++) bytes[i * size + byte] = planes[byte * count + i];
  }
  return new ARRAY_TYPES[type](bytes.buffer);
}

/** Unpack all that a value holds, in place. The curves' steps are large, and wait until needed. */
async function unpackAll(value) {
  if (value === null || typeof value !== "object") return value;
  if (value.packed) return unpack(value);
  const keys = Object.keys(value).filter((key) => key !== "steps");
  await Promise.all(keys.map(async (key) => (value[key] = await unpackAll(value[key]))));
  return value;
}

export const byId = (id) => globalThis.document.getElementById(id);

export const page = await unpackAll(JSON.parse(byId("data").textContent));
export const allRows = Array.from(page.ids.keys());

export const state = {
  tab: "drivers",
  outputIndex: 0,
  get output() {
    return page.outputs[this.outputIndex];
  },
  /** The rows that pass the filters; `allRows` itself while none is set. */
  segment: allRows,
  row: null,
};

/** Wrap a function of an object so that it runs once for each. */
export function cached(compute) {
  const results = new WeakMap();
  return (key) => results.get(key) ?? results.set(key, compute(key)).get(key);
}

/** Return the part of an array, with a run of all rows for each feature or point, at `index`. */
export function runOf(array, index) {
  return array.subarray(index * allRows.length, (index + 1) * allRows.length);
}

/** Return each row's output at each of a column's points, as `runOf` takes them. */
export async function curvesOf(column) {
  const { decimals } = state.output;
  const steps = await unpack(column.curves.steps[state.outputIndex]);
  const curves = new Float64Array(steps.length);
  for (const row of allRows) {
    const scale = 10 ** decimals[row];
    for (let i = row, total = 0; i < steps.length; i += allRows.length) {
      total += steps[i] % 2 ? -(steps[i] + 1) / 2 : steps[i] / 2;
      curves[i] = total / scale;
    }
  }
  return curves;
}
