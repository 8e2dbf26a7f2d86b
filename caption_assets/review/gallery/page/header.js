// What stands above the rows: the dataset's counts, a run's progress, the legend and stray drafts.

import { captionsOf } from "./cards.js";
import { block, button, byId, counted, element, fill, line } from "./dom.js";
import { addToDraft, allDrafts, draftOf, dropDraft, isRival } from "./drafts.js";
import { discardDraft } from "./editor.js";
import { choose, filters, narrow, offer } from "./filters.js";
import * as sheet from "./sheet.js";
import { on, state } from "./state.js";

const setting = (name, value) => `${name}: ${value ?? "not set"}`;

function recipeName(recipe, shown) {
  const differences = [
    recipe.prompts.join() !== shown.prompts.join() && recipe.prompts[0],
    recipe.model !== shown.model && recipe.model,
    ...recipe.differences.map(([name, , value]) => setting(name, value)),
  ];
  return `${differences.filter(Boolean).join(", ").slice(0, 80)} (${recipe.id.slice(0, 6)})`;
}

function showOverview({ name, tally, marks, recipes, superseded, skipped_for }) {
  const withCounts = (counts) =>
    Object.entries(counts).map(([key, n]) => [key, `${key} (${n.toLocaleString()})`]);
  const counts = { ...tally, ...marks };
  document.title = `${name} · caption-assets`;
  byId("name").textContent = name;
  byId("counts").textContent = ["captioned", "failed", "skipped", "missing", ...Object.keys(marks)]
    .filter((kind) => counts[kind] || kind === "captioned")
    .map((kind) => `${counts[kind].toLocaleString()} ${kind.replace("_", " ")}`)
    .join(" · ");
  byId("superseded").hidden = !superseded;
  offer(filters.reason, withCounts({ ...tally.retryable, ...tally.reasons, ...skipped_for }));
  offer(filters.flag, withCounts(tally.flags));
  offer(
    filters.compare,
    recipes.slice(1).map((recipe) => [recipe.id, recipeName(recipe, recipes[0])]),
  );
}

function showRun({ run, tally }) {
  const [bar, text] = byId("run").children;
  const done = tally.total - tally.missing;
  const rate = run.rate ? `, ${run.rate.toFixed(run.rate < 10 ? 1 : 0)} a second` : "";
  byId("run").hidden = !(run.workers || run.redoing || (run.redo_failed && tally.missing));
  Object.assign(bar, { max: tally.total || 1, value: done, hidden: !run.workers });
  if (run.workers)
    text.textContent = `Captioning: ${done.toLocaleString()} of ${tally.total.toLocaleString()}${rate}`;
  else if (run.redoing) text.textContent = "Starting the model…";
  else text.textContent = "The run left rows missing. The gallery's terminal says why.";
}

function showLegend() {
  const { recipes } = state.overview;
  const other = recipes.find((recipe) => recipe.id === filters.compare.value);
  byId("legend").hidden = !other;
  if (!other) return;
  const side = (title, recipe, column) =>
    block(
      "",
      line("label", title),
      line("key", recipe.model),
      (recipe.prompts ?? []).map((text) => line("text soft", text)),
      other.differences.map((row) => line("text differs", setting(row[0], row[column]))),
    );
  fill(byId("legend"), side("In force", recipes[0], 1), side("Compared", other, 2));
}

/** Lists the drafts that no card shows, so that none is forgotten or out of reach. */
function showStrayDrafts() {
  const inEditors = sheet.rows
    .filter((row) => row.editable)
    .flatMap((row) => captionsOf(row).map((one) => draftOf(row, one.position)));
  const stray = allDrafts().filter((draft) => !inEditors.includes(draft));
  const item = (draft) => {
    const discard = button("Discard", "quiet", () => {
      discardDraft(draft, showStrayDrafts);
      showStrayDrafts();
    });
    const find = button(isRival(draft) ? "Add to the editor" : "Find", "quiet", () => {
      if (isRival(draft)) {
        addToDraft(draft, draft.position, draft.replaces, draft.text);
        dropDraft(draft);
      }
      choose(new URLSearchParams());
      narrow({ q: draft.key });
    });
    const top = block("top", line("key", draft.key), find, discard);
    return block("draft", top, line("text", draft.text));
  };
  const summary = `${counted(stray.length, "unsaved draft")} not shown below`;
  byId("drafts").hidden = !stray.length;
  fill(byId("drafts"), element("summary", {}, summary), stray.map(item));
}

on("overview", showOverview);
on("overview", showRun);
on("listing", showLegend);
on("rows", showStrayDrafts);
on("drafts", showStrayDrafts);
