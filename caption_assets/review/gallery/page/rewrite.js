// The dialog that replaces words, or adds or removes a tag, in many captions. It previews first.

import { change, post } from "./api.js";
import { block, byId, counted, debounced, element, fill, isComposing, line } from "./dom.js";
import * as selection from "./selection.js";
import * as sheet from "./sheet.js";
import { state } from "./state.js";
import { complain, tellDone } from "./toast.js";

const dialog = byId("rewrite");
const form = dialog.firstElementChild;
const { text, how, scope, regex, apply, cancel } = form.elements;
const summary = byId("rewrite-summary");
let mode;
let scopes;
let previewed; // The fingerprint of the preview in view. Only that very change is then applied.
let refusal; // Why the last Apply did nothing.

/** `newMode` is `replace` or `tag`. */
export function open(newMode) {
  const row = sheet.focused();
  const isMany = selection.size() > 0 && !sheet.detail.open;
  const listed = `${state.finished ? "" : "at least "}${counted(state.total, "row")}`;
  const choices = [
    isMany && ["selected", `The selection: ${selection.described()}`, selection.selected()],
    ["all", `All that match: ${listed}`, { all: true }],
    row && ["one", `Only ${row.key}`, { rows: [row.name] }],
    newMode === "replace" && ["rule", "A rule: the model's captions, now and later", {}],
  ].filter(Boolean);
  [mode, scopes] = [newMode, Object.fromEntries(choices.map(([name, , rows]) => [name, rows]))];
  form.reset();
  fill(scope, choices.map(([name, label]) => new Option(label, name)));
  if (row && !isMany && mode === "tag") scope.value = "one";
  for (const label of form.querySelectorAll("[data-for]")) label.hidden = label.dataset.for !== mode;
  byId("rewrite-title").textContent = mode === "tag" ? "Add or remove a tag" : "Find and replace";
  byId("rewrite-label").textContent = mode === "tag" ? "Tag" : "Find";
  dialog.showModal();
  changed();
}

function request() {
  const tagging = how.value === "remove" ? "remove_tag" : "add_tag";
  const kind = mode === "tag" ? tagging : scope.value === "rule" ? "rule" : "replace";
  const words = { text: text.value, new: form.elements.new.value, regex: regex.checked };
  return { kind, ...scopes[scope.value], ...words, first: how.value === "first" };
}

function example({ key, parts }) {
  const part = ([kind, words]) => (kind === "same" ? words : element(kind, {}, words));
  return block("event", line("key", key), line("said", parts.map(part)));
}

const problem = (text) => text && element("span", { className: "problem" }, text, " ");

const preview = debounced(async (signal) => {
  if (!text.value.trim()) return;
  try {
    const found = await post("preview", request(), signal);
    const among = `${found.partial ? "the first " : ""}${counted(found.looked_at, "row")}`;
    const count = `This changes ${found.changed.toLocaleString()} of ${among}.`;
    fill(summary, problem(refusal), count, found.note && ` ${found.note}`);
    fill(byId("rewrite-examples"), found.examples.map(example));
    previewed = found.fingerprint;
  } catch (error) {
    if (!signal.aborted) fill(summary, problem(error.message));
  }
}, 200);

function changed(why = "") {
  const hint = mode === "tag" ? "Put commas between several tags." : "Whole words, in any case.";
  [previewed, refusal] = ["", why];
  regex.disabled = scope.value === "rule";
  apply.disabled = !text.value.trim();
  fill(summary, problem(refusal), apply.disabled ? hint : "Looking…");
  fill(byId("rewrite-examples"));
  preview();
}

/** The dialog stays until the change is made, so that a refusal loses nothing that was typed. */
async function submit() {
  form.inert = true;
  summary.textContent = "Working…";
  try {
    const done = await change("actions", { ...request(), previewed });
    dialog.close();
    tellDone(done);
  } catch (error) {
    if (dialog.open) changed(error.message);
    else complain(error);
  }
  form.inert = false;
  if (dialog.open) text.focus();
}

form.oninput = () => changed();
form.onkeydown = (event) => {
  if (event.key === "Enter" && isComposing(event)) event.preventDefault();
};
cancel.onclick = () => dialog.close();
form.onsubmit = (event) => {
  event.preventDefault();
  if (!refusal || previewed) submit(); // After a refusal, the new preview must be seen first.
};
