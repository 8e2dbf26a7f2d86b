// The line that says what was just done, with the way to take it back.

import { change } from "./api.js";
import { byId, fill, keyed, line } from "./dom.js";
import { emit } from "./state.js";

const toast = byId("toast");
const SHOWN_MILLISECONDS = 9000;
let timer;

/** While a row is enlarged, nothing outside its dialog can be seen or pressed. */
const place = () => (byId("detail").open ? byId("detail") : byId("dock")).prepend(toast);
byId("detail").addEventListener("close", place);

export function tell(text, ...more) {
  fill(toast, typeof text === "string" ? line("", text) : text, more);
  place();
  toast.hidden = false;
  clearTimeout(timer);
  timer = setTimeout(() => (toast.hidden = true), SHOWN_MILLISECONDS);
}

export const complain = (error) => tell(line("problem", error.message));

export function tellDone({ message, number }, back = keyed("Undo", "u", "quiet")) {
  back.onclick = () => undo(number);
  tell(message, number && back);
  emit("changed");
}

/** With no number, the last change that is in force. */
export async function undo(number = null) {
  try {
    const done = await change("undo", { number });
    const isRedone = done.message.startsWith("Redid");
    tellDone(done, isRedone ? undefined : keyed("Redo", "U", "quiet"));
  } catch (error) {
    complain(error);
  }
}

/** Takes back the newest undo. */
export const redo = () => change("undo", { again: true }).then(tellDone, complain);
