// Loads a page of rows. The address holds the filters, and the focused row's rank as `at`.

import { context, get } from "./api.js";
import { byId, counted } from "./dom.js";
import { choose, chosen } from "./filters.js";
import * as sheet from "./sheet.js";
import { emit, on, state } from "./state.js";

const PAGE_ROWS = 48;
const tab = crypto.getRandomValues(new Uint32Array(2)).join("-");

let turn = 0;
let searched = {}; // The filters of the listing, which the form is ahead of while one types.
let loading = new AbortController();
let refreshes = 0;

export const isBusy = () => sheet.grid.ariaBusy === "true";

export function tell(text, isProblem = false) {
  byId("state").textContent = text;
  byId("state").classList.toggle("problem", isProblem);
}

export function followAddress() {
  const query = new URLSearchParams(location.search);
  const given = Number(query.get("at"));
  const at = Number.isSafeInteger(given) && given > 0 ? given : 0;
  choose(query);
  return search({ at, replace: true, focus: at > 0 });
}

/** Makes a new listing from the form. Until the next one, rows keep their ranks. */
export function search({ at = 0, ...options } = {}) {
  searched = chosen();
  context.listing = { ...searched, tab, turn: ++turn };
  byId("news").hidden = true;
  sheet.detail.close();
  emit("listing");
  return load(at, options);
}

function remember(at, replace) {
  const query = new URLSearchParams(at ? { ...searched, at } : searched);
  if (String(query) === String(new URLSearchParams(location.search))) return;
  try {
    history[replace ? "replaceState" : "pushState"](null, "", `?${query}`);
  } catch (error) {
    console.warn("Safari refuses a page that changes its address often.", error);
  }
}

/** Shows the page that has the row of this rank. */
async function load(at, { focus = false, replace = false } = {}) {
  loading.abort();
  const { signal } = (loading = new AbortController());
  const { q, tag, compare, show } = searched;
  const look = { search: (q ?? tag)?.trim(), comparing: !!compare, grouped: show === "duplicates" };
  sheet.grid.ariaBusy = "true";
  refreshes++;
  remember(at, replace);
  try {
    const page = await wholePage(at - (at % PAGE_ROWS), signal);
    state.start = page.start;
    sheet.show(page.rows, look);
    tell(page.rows.length ? "" : whyEmpty());
    showTotals(page);
    const index = Math.min(at - page.start, page.rows.length - 1);
    if (!sheet.detail.open) scrollTo(0, 0);
    if (focus || sheet.detail.open) sheet.move(index);
    sheet.grid.ariaBusy = "false";
    countOn(signal);
  } catch (error) {
    if (signal.aborted) return;
    state.start = 0;
    sheet.show([], look);
    showTotals({ total: 0, finished: true });
    tell(error.message, true);
    sheet.grid.ariaBusy = "false";
  }
}

async function wholePage(start, signal) {
  for (;;) {
    const page = await get("rows", { start, count: PAGE_ROWS }, signal);
    if (page.rows) return page;
    byId("range").textContent = `Looking… ${Math.floor(100 * page.progress)}%`;
  }
}

/** The first page of a long search comes before its total. A failure shows at the next page. */
async function countOn(signal) {
  try {
    while (!state.finished) showTotals(await get("rows", { count: 0 }, signal));
  } catch (error) {
    if (!signal.aborted) tell(error.message, true);
  }
}

function whyEmpty() {
  const { sort, desc, compare, ...narrowing } = searched;
  if (narrowing.show === "duplicates") return "No duplicates were found.";
  if (Object.keys(narrowing).length) return "No row matches.";
  return "No row has been through a run with this recipe yet.";
}

function showTotals({ total, finished, export_problem }) {
  Object.assign(state, { total, finished });
  const last = state.start + sheet.rows.length;
  const least = finished ? "" : "at least ";
  const shown = `${(state.start + 1).toLocaleString()}–${last.toLocaleString()} of `;
  const isPart = sheet.rows.length < total;
  byId("range").textContent = `${isPart ? shown : ""}${least}${counted(total, "row")}`;
  if (document.activeElement !== byId("page") || isBusy())
    byId("page").value = state.start / PAGE_ROWS + 1;
  byId("page-count").textContent = `of ${least}${Math.ceil(total / PAGE_ROWS).toLocaleString()}`;
  byId("pages").hidden = !isPart && finished;
  byId("previous").disabled = !state.start;
  byId("next").disabled = finished && last >= total;
  if (export_problem !== undefined) state.exportProblem = export_problem;
  emit("rows");
}

/** Reads the page's rows again, and leaves the focus, the editors and the scrolling alone. */
export async function refresh(options) {
  if (isBusy()) return;
  const own = ++refreshes;
  const page = await wholePage(state.start, loading.signal).catch(() => null);
  if (!page || own !== refreshes || page.start !== state.start) return;
  sheet.update(page.rows, options);
  if (page.rows.length) tell("");
  showTotals(page);
  countOn(loading.signal);
}

/** Takes in a run's new rows where that moves none of those shown, and otherwise offers to. */
export function takeInResults() {
  const { compare, ...others } = searched;
  const isAtEnd = state.start + sheet.rows.length >= state.total;
  const isIdle = !document.querySelector(".editor, dialog[open], #selection:not([hidden])");
  if (!Object.keys(others).length && isIdle && !isBusy() && (isAtEnd || !sheet.focused()))
    context.listing.turn = ++turn;
  else byId("news").hidden = false;
  refresh();
}

/** Moves the focus, on to another page if need be. The first key only finds the current row. */
export async function step(by) {
  const index = sheet.current + (sheet.focused() ? by : 0);
  const rank = state.start + index;
  if (sheet.rows[index]) sheet.move(index);
  else if (rank >= 0 && (rank < state.total || !state.finished)) await load(rank, { focus: true });
  else return false;
  return true;
}

export function turnPage(by) {
  if (!byId(by > 0 ? "next" : "previous").disabled && !sheet.detail.open)
    load(state.start + by * PAGE_ROWS, { focus: true });
}

export function jumpTo(page) {
  const rank = (Math.min(Math.max(Math.floor(page) || 1, 1), 2 ** 40) - 1) * PAGE_ROWS;
  load(rank, { focus: true });
}

on("focus", () => remember(state.start + sheet.current, true));
window.onpopstate = followAddress;
byId("previous").onclick = () => turnPage(-1);
byId("next").onclick = () => turnPage(1);
byId("go").onclick = () => jumpTo(byId("page").valueAsNumber);
byId("news").lastChild.onclick = () => search({ at: state.start, replace: true });
