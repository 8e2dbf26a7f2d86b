// The rows of the page that is open: their cards, the enlarged one, and which has the focus.

import { putCorrection } from "./api.js";
import { body, captionsOf } from "./cards.js";
import { commands, facts, history } from "./detail.js";
import { byId, element, fill } from "./dom.js";
import { addToDraft } from "./drafts.js";
import { editor } from "./editor.js";
import { frame } from "./media.js";
import { emit, state } from "./state.js";
import { complain, tellDone } from "./toast.js";

export const grid = byId("rows");
export const detail = byId("detail");
const detailWords = byId("detail-body");
export let rows = [];
export let current = 0;
let look = {};

const isEnlarged = (index) => detail.open && index === current;
const view = (changes) => ({ ...look, onEdit: edit, onTake: take, onSaved, onClosed, ...changes });

/** The row that a key acts on, if any. */
export const focused = () =>
  detail.open || grid.contains(document.activeElement) ? rows[current] : undefined;

/** `newLook` has `search`, `comparing` and `grouped`. */
export function show(newRows, newLook) {
  [rows, current, look] = [newRows, 0, newLook];
  grid.classList.toggle("comparing", look.comparing);
  grid.classList.toggle("grouped", look.grouped);
  grid.classList.toggle("brief", !look.comparing && !look.search);
  grid.replaceChildren(...rows.map(card));
  if (!rows.length) detail.close();
}

/** Takes newer versions of the same rows, and redraws those that differ. */
export function update(newRows, { all = false } = {}) {
  newRows.forEach((row, index) => {
    const old = rows[index];
    if (old?.id === row.id && (all || JSON.stringify(old) !== JSON.stringify(row))) {
      Object.assign(old, row);
      redraw(index);
    } else if (old?.id !== row.id && !isEnlarged(index) && !isEditing(index)) {
      rows[index] = row;
      const was = grid.children[index];
      const hadFocus = was?.contains(document.activeElement);
      was ? was.replaceWith(card(row, index)) : grid.append(card(row, index));
      if (hadFocus) move(index);
    }
  });
}

const isEditing = (index) => grid.children[index]?.querySelector(".editor");

function card(row, index) {
  const picture = frame(row);
  picture.onclick = () => enlarge(index);
  const pick = element("input", { type: "checkbox", className: "pick", tabIndex: -1 });
  pick.ariaLabel = "Select";
  const properties = { className: "card", tabIndex: 0, ariaLabel: row.key };
  const made = element("article", properties, picture, pick, body(row, view()));
  made.classList.toggle("out", row.left_out);
  made.classList.toggle("first", row.group !== rows[index - 1]?.group);
  made.addEventListener("focusin", () => setCurrent(index));
  return made;
}

function setCurrent(index) {
  current = index;
  emit("focus");
}

function detailBody(row) {
  const more = [commands(row), history(row, (text) => useAgain(row, text)), facts(row)];
  const made = body(row, view({ comparing: false, enlarged: true }), ...more);
  return Object.assign(made, { tabIndex: -1 });
}

export function enlarge(index = current) {
  if (!rows[index]) return;
  if (detail.open) redrawCard(current);
  else grid.children[index].focus(); // A dialog that closes gives the focus back to here.
  setCurrent(index);
  fill(byId("detail-media"), frame(rows[index], { large: true }));
  fill(detailWords, detailBody(rows[index]));
  const total = `${state.finished ? "" : "at least "}${state.total.toLocaleString()}`;
  byId("detail-rank").textContent = `${(state.start + index + 1).toLocaleString()} of ${total}`;
  if (!detail.open) detail.showModal();
  detailWords.lastChild.focus();
}

export function move(index) {
  if (!rows[index]) return;
  if (detail.open) enlarge(index);
  else grid.children[index].focus();
}

/** How many places lie between the current card and the one above or below it. */
export function toNextLine(direction) {
  if (detail.open || !rows.length) return direction;
  const cards = [...grid.children];
  const { offsetTop, offsetLeft } = cards[current];
  const beyond = cards.filter((one) => Math.sign(one.offsetTop - offsetTop) === direction);
  if (!beyond.length) return direction > 0 ? rows.length - current : -current - 1;
  const top = beyond.at(direction > 0 ? 0 : -1).offsetTop;
  const nearest = beyond.findLast((one) => one.offsetTop === top && one.offsetLeft <= offsetLeft);
  return cards.indexOf(nearest) - current;
}

/** An editor that is being typed in moves to the new body, or its keys would become commands. */
function replaceBody(holder, fresh) {
  const active = document.activeElement;
  const hadFocus = holder.lastChild.contains(active);
  const typing = hadFocus && active.closest(".editor");
  holder.lastChild.replaceWith(fresh);
  const place = typing && placeOf(holder, typing.dataset.position);
  if (place) place.lastChild.replaceWith(typing);
  if (hadFocus) (place ? active : holder === detailWords ? fresh : holder).focus();
}

const placeOf = (holder, position) => holder.querySelector(`.caption[data-position="${position}"]`);

function redrawCard(index) {
  grid.children[index].classList.toggle("out", rows[index].left_out);
  replaceBody(grid.children[index], body(rows[index], view()));
}

function redraw(index) {
  redrawCard(index);
  if (isEnlarged(index)) replaceBody(detailWords, detailBody(rows[index]));
}

function edit(row, position) {
  const index = rows.indexOf(row);
  const caption = captionsOf(row).find((one) => one.position === position);
  const place = placeOf(isEnlarged(index) ? detailWords : grid.children[index], position);
  if (!row.editable || !caption || !place) return;
  if (!place.querySelector(".editor")) place.lastChild.replaceWith(editor(row, caption, view()));
  const area = place.querySelector("textarea");
  area.focus();
  area.setSelectionRange(area.value.length, area.value.length);
}

/** Edits the focused row's caption at `position`, or else its first. */
export function editCurrent(position) {
  const row = rows[current];
  if (row) edit(row, position ?? captionsOf(row)[0].position);
}

/** Opens an earlier text in the editor. */
function useAgain(row, text) {
  const [{ position, text: shown }] = captionsOf(row);
  addToDraft(row, position, shown, text);
  redraw(rows.indexOf(row));
  edit(row, position);
}

/** Chooses the row's `sidecar`, the `model`'s caption, or the one that is `shown`. */
export async function take(row, which) {
  const [{ position, text: replaces, edited }] = captionsOf(row);
  const { sidecar } = row;
  if (which === "sidecar" && !sidecar) return complain(new Error("This row has no sidecar."));
  const isTaken = which === "sidecar" ? sidecar.text === replaces : !edited;
  if (isTaken && (which === "sidecar" || !sidecar || sidecar.settled)) return;
  const text = { sidecar: sidecar?.text, model: null, shown: replaces }[which];
  const dismissed = which === "sidecar" ? null : sidecar?.whole;
  try {
    onSaved(row, await putCorrection(row, { position, replaces, text, dismissed }));
    onClosed(row);
  } catch (error) {
    complain(error);
  }
}

/** Copies of the picture follow with the next `update`. The page may have turned meanwhile. */
function onSaved(row, done) {
  Object.assign(row, done.row);
  tellDone(done);
}

function onClosed(row, closed) {
  if (closed) closed.className = ""; // It is no longer an editor that `replaceBody` must keep.
  rows.forEach((one, index) => one.id === row.id && redraw(index));
  emit("drafts");
}

byId("detail-close").onclick = () => detail.close();
detail.onclick = (event) => {
  if (event.target === detail) detail.close();
};
detail.onclose = () => {
  if (detail.open) return;
  fill(byId("detail-media"));
  fill(detailWords);
  if (!rows[current]) return;
  redrawCard(current);
  move(current);
};
