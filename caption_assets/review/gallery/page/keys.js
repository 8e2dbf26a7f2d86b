// The commands, their keys, and the sheet that lists them.

import * as actions from "./actions.js";
import { block, byId, element, fill, isComposing, line } from "./dom.js";
import { filters } from "./filters.js";
import * as paging from "./paging.js";
import * as panel from "./panel.js";
import * as rewrite from "./rewrite.js";
import * as selection from "./selection.js";
import * as sheet from "./sheet.js";
import { on } from "./state.js";
import { redo, undo } from "./toast.js";

const onRow = (work) => () => sheet.focused() && work(sheet.focused());

async function move(by, { shiftKey }) {
  const isSelecting = shiftKey && sheet.focused() && !sheet.detail.open;
  if (isSelecting) selection.add(sheet.current);
  if ((await paging.step(by)) && isSelecting) selection.add(sheet.current);
}

/** Each has its keys, what the help says of it, and what it does. */
const GROUPS = {
  Move: {
    forward: [["ArrowRight", "j"], "next row", (event) => move(1, event)],
    back: [["ArrowLeft", "k"], "previous row", (event) => move(-1, event)],
    down: [["ArrowDown"], "", (event) => move(sheet.toNextLine(1), event)],
    up: [["ArrowUp"], "", (event) => move(sheet.toNextLine(-1), event)],
    enlarge: [["Enter"], "enlarge, with its history", () => sheet.enlarge()],
    nextPage: [["n"], "next page", () => paging.turnPage(1)],
    previousPage: [["p"], "previous page", () => paging.turnPage(-1)],
    jump: [["g"], "go to a page", () => byId("page").select()],
    search: [["/"], "search", () => (sheet.detail.close(), filters.q.select())],
    sort: [["o"], "choose the order", () => filters.sort.focus()],
  },
  Correct: {
    edit: [["e"], "edit; 1 to 9 edit one of several", () => sheet.editCurrent()],
    save: [["Ctrl Enter"], "save, and edit the next row"],
    sidecar: [["s"], "take your sidecar", onRow((row) => sheet.take(row, "sidecar"))],
    model: [["m"], "take the model's caption", onRow((row) => sheet.take(row, "model"))],
    review: [["r"], "mark as reviewed, and go on", actions.review],
    toggleOut: [["x"], "leave out, or put back", actions.toggleOut],
    leaveOut: [[], "", () => actions.act("leave_out")],
    putBack: [[], "", () => actions.act("put_back")],
    undo: [["u"], "undo", () => undo()],
    undoUndo: [["U"], "redo what was undone", redo],
    history: [["h"], "the history", () => panel.toggle("changes")],
  },
  "Many rows": {
    select: [[" "], "select; so do Shift and an arrow", onRow(() => selection.toggle(sheet.current))],
    selectAll: [["a"], "select all that match", () => selection.selectAll()],
    deselect: [["Escape"], "select none", () => selection.selectAll(false)],
    replace: [["f"], "find and replace", () => rewrite.open("replace")],
    tag: [["t"], "add or remove a tag", () => rewrite.open("tag")],
    redo: [["c"], "caption again", actions.redo],
    withdraw: [["w"], "withdraw edits", actions.withdraw],
    help: [["?"], "", () => byId("help").showModal()],
  },
};
const COMMANDS = Object.assign({}, ...Object.values(GROUPS));
const KEYS = new Map(Object.values(COMMANDS).flatMap(([keys, , work]) => keys.map((k) => [k, work])));
for (let number = 1; number <= 9; number++) KEYS.set(`${number}`, () => sheet.editCurrent(number - 1));
const NAMES = { ArrowRight: "→", ArrowLeft: "←", " ": "Space", Escape: "Esc" };

function commandFor(event) {
  const { key, target } = event;
  if (isComposing(event) || event.altKey || document.querySelector(".sheet[open]")) return;
  if (target.matches("input, select, textarea")) {
    if (key === "Enter" && target === byId("page")) return () => paging.jumpTo(target.valueAsNumber);
    if (key === "Escape" && target.matches("select")) return () => sheet.move(sheet.current);
    return;
  }
  if (event.ctrlKey || event.metaKey)
    return key.toLowerCase() === "z" && KEYS.get(event.shiftKey ? "U" : "u");
  if ((key === "Enter" || key === " ") && target.matches("button, summary")) return;
  if (key === "Escape" && sheet.detail.open) return;
  // The rows in view are about to go, and a key must not act on them.
  if (paging.isBusy() && !"/?o".includes(key)) return;
  return KEYS.get(key);
}

function showHelp() {
  const item = ([keys, text]) =>
    text && line("", block("", keys.map((key) => element("kbd", {}, NAMES[key] ?? key))), text);
  const group = ([title, commands]) =>
    block("", line("label", title), Object.values(commands).map(item));
  fill(byId("help-keys"), Object.entries(GROUPS).map(group));
}

export function startKeys() {
  document.onkeydown = (event) => {
    const command = commandFor(event);
    if (!command) return;
    event.preventDefault();
    command(event);
  };
  document.onclick = (event) =>
    COMMANDS[event.target.closest("[data-command]")?.dataset.command]?.[2](event);
  byId("open-help").onclick = COMMANDS.help[2];
  on("next", async (row) => {
    if (row) actions.act("review", { rows: [row.name] });
    if (await paging.step(1)) sheet.editCurrent();
  });
  showHelp();
}
