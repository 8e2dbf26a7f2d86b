// The words beside a row's picture.

import { block, button, element, highlighted, keyed, line } from "./dom.js";
import { draftOf } from "./drafts.js";
import { editor } from "./editor.js";
import { smallPrint } from "./measures.js";

/** A row with no caption has one empty place to write in. */
export const captionsOf = (row) => (row.shown.length ? row.shown : [{ position: 0, text: null }]);

function failure(result) {
  if (result.reason === "redo") return line("soft", "Waiting to be captioned again.");
  const reason = result.reason && element("b", {}, result.reason, " ");
  return line(result.status === "failed" ? "problem" : "soft", reason, result.detail);
}

function otherSide(result, search) {
  if (!result) return line("soft", "That recipe has no result for this picture.");
  if (!result.captions.length) return failure(result);
  return result.captions.map((text) => line("text caption", highlighted(text, search)));
}

/** A doubted sentence is marked only where it still stands as it was judged. */
function marked(text, doubts, search) {
  const [doubt, ...others] = doubts;
  if (!doubt) return highlighted(text, search);
  const at = doubt.sentence ? text.indexOf(doubt.sentence) : -1;
  if (at < 0) return marked(text, others, search);
  const title = `Not confirmed by the picture: score ${doubt.score?.toFixed(2) ?? "unknown"}`;
  return [
    marked(text.slice(0, at), others, search),
    element("span", { className: "doubt", title }, highlighted(doubt.sentence, search)),
    marked(text.slice(at + doubt.sentence.length), others, search),
  ];
}

function caption(row, one, view) {
  const several = row.shown.length > 1;
  const edit = button("Edit", "quiet", () => view.onEdit(row, one.position));
  edit.ariaLabel = `Edit caption ${one.position + 1}`;
  const label = line("label", `${one.position + 1}${one.edited ? " · edited" : ""}`);
  const text =
    one.text === null ? failure(row) : line("text", marked(one.text, row.doubts, view.search));
  text.onclick = () => getSelection().isCollapsed && view.onEdit(row, one.position);
  const made = block(
    "caption",
    several && block("top", label, row.editable && edit),
    row.editable && draftOf(row, one.position) ? editor(row, one, view) : text,
  );
  made.dataset.position = one.position;
  return made;
}

const aside = (kind, label, text, ...buttons) =>
  block(`aside ${kind}`, block("top", line("label", label), buttons), line("said", text));

/** The texts that the row could have instead, and what an export makes of the one that it has. */
function alternatives(row, view) {
  const [first] = captionsOf(row);
  const { sidecar, exported } = row;
  const [model] = row.captions;
  const take = (which) => () => view.onTake(row, which);
  const isOpen = sidecar && !sidecar.settled;
  const offersSidecar = isOpen || (sidecar && view.enlarged && sidecar.text !== first.text);
  const offersModel = first.edited && model && model !== first.text && (sidecar || view.enlarged);
  const shaped = exported?.texts.join("\n");
  return [
    offersSidecar &&
      aside(
        "sidecar",
        "Your sidecar",
        sidecar.text,
        row.editable && keyed("Take", "s", "quiet", take("sidecar")),
        isOpen && first.edited && button("Set aside", "quiet", take("shown")),
        isOpen && !first.edited && model && keyed("Model's", "m", "quiet", take("model")),
      ),
    offersModel && aside("model", "The model's", model, keyed("Take", "m", "quiet", take("model"))),
    exported &&
      shaped !== row.shown.map((one) => one.text).join("\n") &&
      aside("exported", "Exported as", shaped || "Nothing: the row would be left out."),
  ];
}

/** `view` has `search`, `comparing`, `enlarged`, `onEdit`, `onTake` and the editor's hooks. */
export function body(row, view, ...more) {
  const named = (text, className) =>
    element("p", { className, title: text }, highlighted(text, view.search));
  const [first, second] = captionsOf(row);
  const edit = () => view.onEdit(row, first.position);
  const own = captionsOf(row).map((one) => caption(row, one, view));
  const other = view.comparing && block("side other", otherSide(row.other, view.search));
  const url = row.pictures[0]?.url ?? row.metadata.url;
  return block(
    "body",
    block("top", named(row.key, "key"), row.editable && !second && button("Edit", "quiet", edit)),
    url && url !== row.key && named(url, "url"),
    block("sides", block("side own", own, alternatives(row, view)), other),
    smallPrint(row),
    ...more,
  );
}
