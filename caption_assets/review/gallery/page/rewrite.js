// The dialog that replaces words, or adds or removes a tag, in many captions. It previews first.

import { act } from "./actions.js";
import { post } from "./api.js";
import { block, byId, counted, debounced, element, fill, isComposing, line } from "./dom.js";
import * as selection from "./selection.js";
import * as sheet from "./sheet.js";
import { state } from "./state.js";

const dialog = byId("rewrite");
const form = dialog.firstElementChild;
const { text, how, scope, regex, apply, cancel } = form.elements;
const summary = byId("rewrite-summary");
let mode;
let scopes;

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
  return [kind, scopes[scope.value], { ...words, first: how.value === "first" }];
}

function example({ key, parts }) {
  const part = ([kind, words]) => (kind === "same" ? words : element(kind, {}, words));
  return block("event", line("key", key), line("said", parts.map(part)));
}

const preview = debounced(async (signal) => {
  if (!text.value.trim()) return;
  const [kind, rows, words] = request();
  try {
    const { changed, looked_at, partial, examples } = await post(
      "preview",
      { kind, ...rows, ...words },
      signal,
    );
    const among = `${partial ? "the first " : ""}${counted(looked_at, "row")}`;
    summary.textContent = `This changes ${changed.toLocaleString()} of ${among}.`;
    fill(byId("rewrite-examples"), examples.map(example));
  } catch (error) {
    if (!signal.aborted) fill(summary, element("span", { className: "problem" }, error.message));
  }
}, 200);

function changed() {
  const hint = mode === "tag" ? "Put commas between several tags." : "Whole words, in any case.";
  regex.disabled = scope.value === "rule";
  apply.disabled = !text.value.trim();
  summary.textContent = apply.disabled ? hint : "Looking…";
  fill(byId("rewrite-examples"));
  preview();
}

form.oninput = changed;
form.onkeydown = (event) => {
  if (event.key === "Enter" && isComposing(event)) event.preventDefault();
};
cancel.onclick = () => dialog.close();
form.onsubmit = (event) => {
  event.preventDefault();
  dialog.close();
  act(...request());
};
