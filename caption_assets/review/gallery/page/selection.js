// Which rows are selected: some by name, or all that match but for some. It lasts across pages.

import { byId, counted } from "./dom.js";
import * as sheet from "./sheet.js";
import { on, state } from "./state.js";

let all = false;
const named = new Map(); // By id: the selected rows, or with `all` the exceptions.
let anchor = 0;

const has = (row) => all !== named.has(row.id);
const set = (row, on) => (on === all ? named.delete(row.id) : named.set(row.id, row.name));

export const size = () => (all ? state.total - named.size : named.size);
export const selected = () => ({ all, rows: [...named.values()] });
export const described = () =>
  `${all && !state.finished ? "at least " : ""}${counted(size(), "row")}`;

/** With `range`, every row from the one picked last to this one. */
export function toggle(index, range = false) {
  const on = !has(sheet.rows[index]);
  const from = range ? anchor : index;
  for (const row of sheet.rows.slice(Math.min(from, index), Math.max(from, index) + 1)) set(row, on);
  anchor = index;
  show();
}

export function add(index) {
  set(sheet.rows[index], true);
  show();
}

export function selectAll(on = true) {
  all = on;
  named.clear();
  show();
}

function show() {
  sheet.rows.forEach((row, index) => {
    const card = sheet.grid.children[index];
    card.classList.toggle("selected", has(row));
    card.querySelector(".pick").checked = has(row);
  });
  byId("selection").hidden = !size();
  byId("selected").textContent = `${described()} selected`;
  byId("select-all").parentElement.classList.toggle("empty", !state.total);
}

on("listing", () => selectAll(false));
on("rows", show);
byId("select-all").onclick = () => selectAll();
sheet.grid.addEventListener("click", ({ target, shiftKey }) => {
  if (!target.matches(".pick")) return;
  target.parentElement.focus();
  toggle(sheet.current, shiftKey);
});
