// Starts the gallery, and keeps it in step with the store.

import { getOverview } from "./api.js";
import { isComposing } from "./dom.js";
import { loadDrafts } from "./drafts.js";
import { filters } from "./filters.js";
import "./header.js";
import { startKeys } from "./keys.js";
import * as paging from "./paging.js";
import { startShaping } from "./shaping.js";
import * as sheet from "./sheet.js";
import { emit, on, state } from "./state.js";

const POLL_MILLISECONDS = 2000;
let typing;
let polls = 0;

function search(options) {
  clearTimeout(typing);
  paging.search(options);
}

/** Runs, other tabs and commands all change the dataset. A failure is told when the person acts. */
async function poll() {
  const own = ++polls;
  const overview = await getOverview(state.overview.version).catch(() => null);
  if (!overview || own !== polls) return;
  const before = state.overview;
  emit("overview", (state.overview = overview));
  if (overview.last_change !== before.last_change) emit("history");
  if (overview.tally.missing < before.tally.missing && isRunning(before, overview))
    paging.takeInResults();
  else if (overview.version !== before.version) paging.refresh();
}

/** An edit also makes a missing row captioned, and that is no news. */
const isRunning = (before, now) => now.run.workers || now.last_change === before.last_change;

async function keepPolling() {
  if (!document.hidden) await poll();
  setTimeout(keepPolling, POLL_MILLISECONDS);
}

function listen() {
  filters.oninput = ({ target }) => {
    const isTyped = target.matches("input");
    // Each letter of a search would otherwise be a step of the Back button.
    const replace = isTyped && new URLSearchParams(location.search).has(target.name);
    clearTimeout(typing);
    sheet.grid.ariaBusy = "true";
    typing = setTimeout(search, isTyped ? 250 : 0, { replace });
  };
  filters.onkeydown = (event) => {
    if (event.key !== "Enter" || isComposing(event) || !event.target.name) return;
    event.preventDefault();
    event.stopPropagation();
    search({ focus: true });
  };
  on("changed", poll);
  startKeys();
}

try {
  emit("overview", (state.overview = await getOverview()));
  loadDrafts(state.overview.dataset);
  startShaping(state.overview);
  listen();
  await paging.followAddress();
  keepPolling();
} catch (error) {
  paging.tell(error.message, true);
}
