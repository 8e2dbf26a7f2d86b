// What several modules need to know, and the events by which they tell each other of changes.

export const state = {
  overview: null,
  start: 0, // The rank of the page's first row among the matches.
  total: 0,
  finished: false, // Whether `total` is final.
  budget: 75,
  exportProblem: null,
};

const listeners = new Map();

/**
 * The events: `overview` (it is new), `listing` (a new search), `rows` (the page's rows or their
 * total are new), `changed` (the person has changed something), `history` (anyone has), `drafts`,
 * `focus`, and `next` (edit the next row; it names this one if that was found right as it stood).
 */
export function on(name, listener) {
  listeners.set(name, [...(listeners.get(name) ?? []), listener]);
}

export function emit(name, value) {
  for (const listener of listeners.get(name) ?? []) listener(value);
}
