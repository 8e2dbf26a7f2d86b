// The gallery's state: filters, pages, focus and edits.

import { block, body, editor, element, facts, frame, line } from "./cards.js";

const PAGE_ROWS = 48;
const byId = (id) => document.getElementById(id);
const [filters, grid, detail, position] = ["filters", "rows", "detail", "position"].map(byId);

let overview;
let rows = [];
let current = 0;
let starts = [0]; // The cursor of each page on the way to this one.
let following = null;
let loading = new AbortController();

async function ask(path, options) {
  const reply = await fetch(path, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("`caption-assets view` has stopped.");
  });
  const value = await reply.json();
  if (!reply.ok) throw new Error(value.error);
  return value;
}

const chosen = () => new URLSearchParams([...new FormData(filters)].filter(([, value]) => value));

function tell(text, isProblem = false) {
  byId("state").textContent = text;
  byId("state").classList.toggle("problem", isProblem);
}

function offer(select, options) {
  const kept = select.value;
  if (kept && !options.some(([value]) => value === kept)) options.push([kept, kept]);
  select.replaceChildren(
    select.options[0],
    ...options.map(([value, text]) => new Option(text, value)),
  );
  select.value = kept;
  select.hidden = !options.length;
}

async function showOverview() {
  overview = await ask("overview");
  const { name, tally, recipes, end, step } = overview;
  const counted = (counts) =>
    Object.entries(counts).map(([key, n]) => [key, `${key} (${n.toLocaleString()})`]);
  document.title = `${name} · caption-assets`;
  byId("name").textContent = name;
  byId("counts").textContent = ["captioned", "failed", "skipped", "missing"]
    .filter((state) => tally[state] || state === "captioned")
    .map((state) => `${tally[state].toLocaleString()} ${state}`)
    .join(" · ");
  offer(filters.reason, counted({ ...tally.retryable, ...tally.reasons }));
  offer(filters.flag, counted(tally.flags));
  offer(
    filters.compare,
    recipes
      .slice(1)
      .map((r) => [r.id, `${r.prompts[0].slice(0, 60)} (${r.model}, ${r.id.slice(0, 6)})`]),
  );
  Object.assign(position, { max: Math.max(end - step, 0), step, hidden: end <= step });
}

function showLegend() {
  const other = overview.recipes.find((recipe) => recipe.id === filters.compare.value);
  const side = (title, recipe) =>
    block(
      "",
      line("label", title),
      line("key", recipe.model),
      recipe.prompts.map((text) => line("text soft", text)),
    );
  grid.classList.toggle("comparing", Boolean(other));
  grid.classList.toggle("brief", !other && !filters.q.value);
  byId("legend").hidden = !other;
  if (other)
    byId("legend").replaceChildren(side("In force", overview.recipes[0]), side("Compared", other));
}

// The server searches only so far in one request, so a page may take several.
async function load({ focus = false } = {}) {
  loading.abort();
  const { signal } = (loading = new AbortController());
  const query = chosen();
  history.replaceState(null, "", `?${query}`);
  [rows, current, following] = [[], 0, null];
  grid.replaceChildren();
  grid.ariaBusy = "true";
  byId("previous").disabled = starts.length < 2;
  byId("next").disabled = true;
  position.value = starts.at(-1);
  showLegend();
  try {
    let cursor = starts.at(-1);
    while (cursor !== null && rows.length < PAGE_ROWS) {
      tell(`Looking… ${Math.floor((100 * cursor) / (overview.end || 1))}% of the way through`);
      const page = await ask(`rows?${query}&cursor=${cursor}&count=${PAGE_ROWS - rows.length}`, {
        signal,
      });
      signal.throwIfAborted();
      for (const row of page.rows) grid.append(card(rows.push(row) - 1));
      cursor = page.cursor;
    }
    following = cursor;
    byId("next").disabled = cursor === null;
    tell(summary(query));
    if (focus) move(0);
  } catch (error) {
    if (signal.aborted) return;
    tell(error.message, true);
  }
  grid.ariaBusy = "false";
}

function summary(query) {
  if (rows.length) {
    const count = `${rows.length} ${rows.length === 1 ? "row" : "rows"}`;
    return following === null && !starts.at(-1) ? count : `Page ${starts.length}: ${count}`;
  }
  if (starts.at(-1)) return "No more rows.";
  return query.size ? "No row matches." : "No row has been through a run with this recipe yet.";
}

function turn(step) {
  if (step > 0 ? following === null : starts.length < 2) return;
  starts = step > 0 ? [...starts, following] : starts.slice(0, -1);
  load({ focus: true });
}

function view(index, comparing = Boolean(filters.compare.value)) {
  return { search: filters.q.value.trim(), comparing, onEdit: () => edit(index) };
}

function card(index) {
  const picture = frame(rows[index]);
  picture.onclick = () => enlarge(index);
  const properties = { className: "card", tabIndex: 0, ariaLabel: rows[index].key };
  const made = element("article", properties, picture, body(rows[index], view(index)));
  made.addEventListener("focusin", () => (current = index));
  return made;
}

function detailBody(index) {
  const made = body(rows[index], view(index, false), facts(rows[index]));
  made
    .querySelector(".top")
    .append(element("button", { className: "quiet", onclick: () => detail.close() }, "Close"));
  return Object.assign(made, { tabIndex: -1 });
}

function enlarge(index) {
  current = index;
  detail.replaceChildren(frame(rows[index], { large: true }), detailBody(index));
  if (!detail.open) detail.showModal();
  detail.lastChild.focus();
}

function move(index) {
  if (!rows[index]) return;
  if (detail.open) enlarge(index);
  else grid.children[index].focus();
}

function redraw(index) {
  grid.children[index].lastChild.replaceWith(body(rows[index], view(index)));
  if (detail.open && index === current) detail.lastChild.replaceWith(detailBody(index));
}

function edit(index) {
  const row = rows[index];
  if (!row?.editable) return;
  const holder = detail.open ? detail : grid.children[index];
  const close = () => {
    if (rows[index] !== row) return; // The page has turned meanwhile.
    redraw(index);
    (detail.open ? detail.lastChild : grid.children[index]).focus();
  };
  const save = async (text) => {
    const saved = await ask(`edits/${row.id}`, { method: "PUT", body: JSON.stringify({ text }) });
    Object.assign(row, saved, { other: row.other });
    rows.forEach((twin, at) => {
      if (twin === row || twin.content !== row.content) return;
      twin.edit = row.edit;
      redraw(at);
    });
    close();
    showOverview().catch((error) => tell(error.message, true));
  };
  if (!holder.querySelector(".editor"))
    holder.querySelector(".own").replaceChildren(editor(row, save, close));
  const area = holder.querySelector("textarea");
  area.focus();
  area.setSelectionRange(area.value.length, area.value.length);
}

const columns = () =>
  detail.open ? 1 : getComputedStyle(grid).gridTemplateColumns.split(" ").length;
const onARow = () => detail.open || grid.contains(document.activeElement);
const step = (by) => move(onARow() ? current + by : current);
const KEYS = {
  "/": () => filters.q.select(),
  ArrowRight: () => step(1),
  ArrowLeft: () => step(-1),
  ArrowDown: () => step(columns()),
  ArrowUp: () => step(-columns()),
  j: () => step(1),
  k: () => step(-1),
  e: () => edit(current),
  Enter: () => rows[current] && enlarge(current),
  n: () => detail.open || turn(1),
  p: () => detail.open || turn(-1),
};

document.onkeydown = (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (target === filters.q && key === "Enter") refilter({ focus: true });
  else if (target.matches("input, select") || (key === "Enter" && target.matches("button"))) return;
  else if (Object.hasOwn(KEYS, key)) KEYS[key]();
  else return;
  event.preventDefault();
};

let typing;
function refilter(options) {
  clearTimeout(typing);
  starts = [0];
  load(options);
}

filters.onsubmit = (event) => event.preventDefault();
filters.oninput = (event) => {
  clearTimeout(typing);
  grid.ariaBusy = "true";
  typing = setTimeout(refilter, event.target.matches("select") ? 0 : 250);
};
position.onchange = () => {
  starts = position.valueAsNumber ? [0, position.valueAsNumber] : [0];
  load();
};
byId("previous").onclick = () => turn(-1);
byId("next").onclick = () => turn(1);
detail.onclick = (event) =>
  event.target === detail && !detail.querySelector(".editor") && detail.close();
detail.onclose = () => move(current);

try {
  await showOverview();
  for (const [name, value] of new URLSearchParams(location.search)) {
    const field = filters.elements.namedItem(name);
    if (field) field.value = value;
  }
  await load();
} catch (error) {
  tell(error.message, true);
}
