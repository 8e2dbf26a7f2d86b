// The editor of one caption. What is typed goes straight into a draft, so a redraw loses nothing.

import { post, putCorrection } from "./api.js";
import { block, button, debounced, element, fill, isComposing, line } from "./dom.js";
import { addToDraft, draftOf, dropDraft, keepDraft } from "./drafts.js";
import { meter } from "./measures.js";
import { emit } from "./state.js";
import { complain, tell } from "./toast.js";

const textAt = (row, position) => row.shown.find((one) => one.position === position)?.text ?? null;

/** One stray key must not cost a person's words, so they can be had back. `restored` redraws. */
export function discardDraft(draft, restored) {
  dropDraft(draft);
  if (!draft?.text.trim()) return;
  const restore = button("Restore", "quiet", () => {
    addToDraft(draft, draft.position, draft.replaces, draft.text);
    tell(`Restored the draft for ${draft.key}.`);
    restored();
  });
  tell(`Discarded the draft for ${draft.key}.`, restore);
}

/** `caption` is one of `row.shown`. `view` has `onSaved(row, done)` and `onClosed(row, editor)`. */
export function editor(row, caption, view) {
  const { position } = caption;
  const draft = draftOf(row, position);
  let replaces = draft ? draft.replaces : caption.text;
  const value = draft?.text ?? caption.text ?? "";
  const area = element("textarea", { value, ariaLabel: "Caption", dir: "auto" });
  const problem = element("div", { className: "notice", role: "alert", hidden: true });

  const length = block("length", meter(row.exported));
  const measure = debounced(async (signal) => {
    const typed = { position, replaces, text: area.value };
    const exported = await post(`drafts/${row.id}`, typed, signal).catch(() => undefined);
    if (exported !== undefined) fill(length, meter(exported));
  }, 200);

  const keep = () =>
    area.value === (replaces ?? "")
      ? dropDraft(draftOf(row, position))
      : keepDraft(row, position, replaces, area.value);

  function close() {
    if (area.readOnly) return; // A save is on its way, and may yet be refused.
    discardDraft(draftOf(row, position), () => view.onClosed(row));
    view.onClosed(row, made);
  }

  function refused(error) {
    if (!made.contains(document.activeElement))
      complain(new Error(`${row.key} is not saved. ${error.message}`));
    problem.hidden = false;
    problem.replaceChildren(line("problem", `${error.message} Your text is kept, but not saved.`));
    if (!error.now || !made.isConnected) return;
    // The person is now shown the other text, so a second save replaces it knowingly.
    replaces = textAt(error.now, position);
    keep();
    Object.assign(row, error.now);
    if (replaces === null) return;
    problem.append(line("soft", "Save again to replace this:"), line("text", replaces));
  }

  async function send(text) {
    if (area.readOnly) return;
    area.readOnly = true;
    try {
      view.onSaved(row, await putCorrection(row, { position, replaces, text }));
      // Words that were not sent stay: those typed before a withdrawal, or while the save waited.
      const left = draftOf(row, position);
      if (left?.text === text) dropDraft(left);
      else if (left) keepDraft(row, position, textAt(row, position), left.text);
      view.onClosed(row, made);
    } catch (error) {
      refused(error);
    }
    area.readOnly = false;
  }

  // Saving the model's own words would pin them against every later recipe.
  const submit = () => (area.value === replaces && !caption.edited ? close() : send(area.value));
  const actions = block(
    "actions",
    button("Save", "primary", submit),
    button("Cancel", "", close),
    caption.edited && button("Withdraw edit", "", () => send(null)),
    length,
  );
  const made = block("editor", area, problem, actions);
  made.dataset.position = position;
  area.oninput = () => {
    keep();
    measure();
  };
  made.onkeydown = (event) => {
    event.stopPropagation();
    const saving = event.key === "Enter" && event.target === area && !event.shiftKey;
    if (isComposing(event) || !(saving || event.key === "Escape")) return;
    event.preventDefault();
    const isUntouched = area.value === replaces;
    const goesOn = saving && (event.ctrlKey || event.metaKey);
    (saving && !(goesOn && isUntouched) ? submit : close)();
    if (goesOn) emit("next", isUntouched && row);
  };
  return made;
}
