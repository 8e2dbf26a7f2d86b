// Changes to the selected rows, or with none selected to the row that has the focus.

import { change } from "./api.js";
import { byId } from "./dom.js";
import { step } from "./paging.js";
import * as selection from "./selection.js";
import * as sheet from "./sheet.js";
import { complain, tell, tellDone } from "./toast.js";

const isMany = () => selection.size() > 0 && !sheet.detail.open;

function target() {
  if (isMany()) return selection.selected();
  if (sheet.focused()) return { rows: [sheet.focused().name] };
  tell("Go to a row with the arrow keys, or select some.");
}

export async function act(kind, rows = target(), more = {}) {
  if (!rows) return;
  if (rows.all) tell("Working…");
  await change("actions", { kind, ...rows, ...more }).then(tellDone, complain);
}

function confirmed(question) {
  const dialog = byId("confirm");
  byId("question").textContent = question;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

/** Marking one row moves on to the next, so that a dataset is read through with one key. */
export function review() {
  const row = !isMany() && sheet.focused();
  act(row?.reviewed ? "unreview" : "review");
  if (row && !row.reviewed) step(1);
}

export function toggleOut() {
  const row = !isMany() && sheet.focused();
  act(row?.left_out ? "put_back" : "leave_out");
}

/** It asks first, since model calls may cost money, which no undo brings back. */
export async function redo() {
  const rows = target();
  const which = isMany() ? selection.described() : sheet.focused()?.key;
  const question = `Ask the model again about ${which}? The old captions can be put back.`;
  if (rows && (await confirmed(question))) act("redo", rows);
}
