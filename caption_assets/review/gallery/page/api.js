// Requests to `caption-assets view`. After the first, each names the snapshot that the page is on.

let snapshot = "";

/** What every question about rows carries: the listing that this tab is on, and the export. */
export const context = { listing: {}, shaping: {} };

export function address(path, ...queries) {
  const query = new URLSearchParams(Object.assign({ snapshot }, ...queries));
  return `${path}?${query}`;
}

/** A failure throws a sentence. A stale save's error also has `stale`, and the row as `now`. */
export async function ask(url, options) {
  const stopped = (error) => {
    if (error.name === "AbortError") throw error;
    throw new Error("The gallery does not answer. Is `caption-assets view` still running?");
  };
  const reply = await fetch(url, options).catch(stopped);
  if (reply.headers.get("Content-Type") !== "application/json")
    throw new Error("The gallery met an error. The terminal that runs it says more.");
  const value = await reply.json().catch(stopped);
  if (reply.ok) return value;
  throw Object.assign(new Error(value.error), { stale: reply.status === 409, now: value.now });
}

const inContext = (path, query) => address(path, context.listing, context.shaping, query);

export const get = (path, query, signal) => ask(inContext(path, query), { signal });
export const post = (path, body, signal) =>
  ask(inContext(path), { method: "POST", body: JSON.stringify(body), signal });

/** Null if nothing has changed since that version. */
export async function getOverview(since = "") {
  const overview = await ask(address("overview", { since }));
  snapshot ||= overview.snapshot;
  return overview;
}

let last = Promise.resolve();

/** Changes go out one at a time, so that an undo comes after the change that it was meant for. */
export function change(path, body, method = "POST") {
  const url = inContext(path);
  const sent = last.then(() => ask(url, { method, body: JSON.stringify(body) }));
  last = sent.catch(() => {});
  return sent;
}

/** `row.id` holds the pictures' hash. `correction` has `position`, `replaces` and `text`. */
export const putCorrection = (row, correction) => change(`edits/${row.id}`, correction, "PUT");
