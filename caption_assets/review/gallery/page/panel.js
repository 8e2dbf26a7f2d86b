// The panel beside the rows: the commonest words, the history, or the export's settings.

import { get } from "./api.js";
import { block, button, byId, counted, debounced, element, fill, line } from "./dom.js";
import { remembered, when } from "./dom.js";
import { chosen, narrow } from "./filters.js";
import { on, state } from "./state.js";
import { undo } from "./toast.js";

const tabs = [...document.querySelectorAll("[data-panel]")];
const heading = (text) => element("h2", {}, text);
let open = "";
let wordsAreFresh = false;

function term([text, count], rows, field) {
  const isOn = chosen()[field] === text;
  const bar = element("progress", { max: rows, value: count, ariaHidden: "true" });
  const words = [bar, element("span", {}, text), " ", element("span", { className: "soft" }, `${count}`)];
  const made = button(words, "term", ({ shiftKey }) =>
    narrow(shiftKey ? { without: text } : { [field]: isOn ? "" : text }),
  );
  return Object.assign(made, { ariaPressed: String(isOn), title: text });
}

async function words(signal) {
  const { tags, phrases, rows, sampled } = await get("terms", {}, signal);
  const among = `In ${sampled ? "a sample of " : ""}${counted(rows, "row")}.`;
  const list = (title, found, field) =>
    found.length && [heading(title), block("terms", found.map((one) => term(one, rows, field)))];
  const how = "Click to see those rows, or Shift-click to see the others.";
  return [
    list("Tags", tags, "tag"),
    list("Words and phrases", phrases, "q"),
    line("soft", tags.length + phrases.length ? `${among} ${how}` : "These rows share no words."),
  ];
}

async function changes(signal) {
  const item = ({ number, time, action, undone_by }) => {
    const back = button(undone_by ? "Redo" : "Undo", "quiet", () => undo(undone_by || number));
    const top = block("top", line("soft", when(time)), back);
    return block(`event ${undone_by ? "undone" : ""}`, top, line("said", action));
  };
  const made = await get("changes", {}, signal);
  return [heading("History"), made.length ? made.map(item) : line("soft", "No changes yet.")];
}

const refresh = debounced(async (signal) => {
  const [name, make] = [open, { words, changes }[open]];
  try {
    if (make) fill(byId(name), await make(signal));
  } catch (error) {
    if (!signal.aborted) fill(byId(name), line("soft", error.message));
  }
}, 150);

function show(name) {
  open = name;
  byId("panel").hidden = !open;
  for (const tab of tabs) {
    tab.ariaPressed = String(tab.dataset.panel === open);
    byId(tab.dataset.panel).hidden = tab.dataset.panel !== open;
  }
}

export function toggle(name) {
  show(open === name ? "" : name);
  remembered.set("panel", open);
  refresh();
}

for (const tab of tabs) tab.onclick = () => toggle(tab.dataset.panel);
show(innerWidth > 1100 ? (remembered.get("panel") ?? "words") : "");
on("listing", () => (wordsAreFresh = false));
on("rows", () => {
  if (!wordsAreFresh) refresh();
  wordsAreFresh = state.finished;
});
on("history", refresh);
