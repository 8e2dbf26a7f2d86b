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

export async function act(kind, rows = target()) {
  if (!rows) return;
  if (rows.all) tell("Working…");
  await change("actions", { kind, ...rows }).then(tellDone, complain);
}

/** With `careful`, the focus starts on Cancel, so that further typing cannot agree. */
function confirmed(question, { careful = false } = {}) {
  const dialog = byId("confirm");
  byId("question").textContent = question;
  dialog.returnValue = "";
  dialog.showModal();
  if (careful) dialog.querySelector("button").focus();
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

/** It asks about many rows: a caption typed outside the editor can hold `a` and then `w`. */
export async function withdraw() {
  const rows = target();
  if (!rows) return;
  const question = `Withdraw your edits of ${selection.described()}? This can be undone.`;
  if (!isMany() || (await confirmed(question, { careful: true }))) act("withdraw", rows);
}

/** It asks first, since model calls may cost money, which no undo brings back. */
export async function redo() {
  const rows = target();
  const which = isMany() ? selection.described() : sheet.focused()?.key;
  const question = `Ask the model again about ${which}? The old captions can be put back.`;
  if (rows && (await confirmed(question, { careful: isMany() }))) act("redo", rows);
}
