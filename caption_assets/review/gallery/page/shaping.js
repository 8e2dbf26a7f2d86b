// The export that cards preview. The browser remembers it, and it changes nothing in the store.

import { context } from "./api.js";
import { byId, debounced, remembered } from "./dom.js";
import { offer } from "./filters.js";
import { refresh } from "./paging.js";
import { on, state } from "./state.js";

const form = byId("export");
const fields = form.elements;
const TEXTS = ["prefix", "suffix", "template"];
const redraw = debounced(() => refresh({ all: true }), 250);
const storedAs = () => `export/${state.overview.dataset}`;
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function fillFrom(name) {
  const saved = state.overview.exports[name] ?? {};
  fields.export.value = name;
  for (const field of TEXTS) fields[field].value = saved[field] ?? "";
  fields.budget.value = saved.max_clip_tokens ?? 75;
}

function apply() {
  const { budget, ...shaping } = Object.fromEntries(new FormData(form));
  context.shaping = shaping;
  state.budget = Math.max(Math.floor(Number(budget)) || 75, 1);
  const { exports, export_command } = state.overview;
  const saved = exports[shaping.export];
  const flags = TEXTS.filter((name) => shaping[name]).map((n) => `--${n} ${quoted(shaping[n])}`);
  const isAsSaved = saved && TEXTS.every((name) => (saved[name] ?? "") === shaping[name]);
  const words = isAsSaved ? [] : ["--format txt --to FOLDER", ...flags];
  byId("export-command").textContent = [export_command, ...words].join(" ");
}

/** It starts with what was last used here, or else with dataset.yaml's first export. */
export function startShaping({ exports, exact_tokens }) {
  const names = Object.keys(exports);
  const last = remembered.get(storedAs());
  offer(fields.export, names.map((name) => [name, name]));
  byId("saved-export").hidden = !names.length;
  byId("estimated").hidden = exact_tokens;
  fillFrom(names.includes(last?.export) ? last.export : last ? "" : (names[0] ?? ""));
  for (const [name, value] of Object.entries(last?.changed ?? {})) fields[name].value = value;
  apply();
}

form.onsubmit = (event) => event.preventDefault();
form.oninput = ({ target }) => {
  const isChoice = target === fields.export;
  if (isChoice) fillFrom(target.value);
  const changed = isChoice
    ? {}
    : { ...remembered.get(storedAs())?.changed, [target.name]: target.value };
  remembered.set(storedAs(), { export: fields.export.value, changed });
  apply();
  redraw();
};
on("rows", () => {
  byId("export-problem").hidden = !state.exportProblem;
  byId("export-problem").textContent = state.exportProblem ?? "";
});
