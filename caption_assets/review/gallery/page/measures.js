// The small print of a card: its marks, its scores, and its length against the token budget.

import { block, counted, element } from "./dom.js";
import { state } from "./state.js";

const tag = (text, kind = "", title = "") =>
  element("span", { className: `tag ${kind}`, title }, text);

const short = (value) =>
  typeof value === "number"
    ? value.toLocaleString([], { maximumFractionDigits: Math.abs(value) < 10 ? 2 : 0 })
    : value;

const columnOf = (name) => state.overview.columns.find((column) => column.name === name);

function score({ name, value, before_edit }) {
  const { kind, threshold } = columnOf(name);
  if (kind === "verify" && !value) return null;
  const text = kind === "verify" ? `${value} unverified` : `${name} ${short(value)}`;
  if (before_edit)
    return tag(`${text} before the edit`, "plain", "It judged the model's text, not this one.");
  const isBad = kind === "verify" || (kind === "match" && value < threshold);
  return tag(text, isBad ? "" : "plain");
}

export function meter(exported) {
  if (!exported) return null;
  const { tokens, cut } = exported;
  const about = state.overview.exact_tokens ? "" : "≈";
  const title = `${counted(tokens, "CLIP token")} as exported, of a budget of ${state.budget}`;
  const className = `tokens ${tokens > state.budget || cut ? "over" : ""}`;
  const bar = element("progress", { max: state.budget, value: tokens, ariaHidden: "true" });
  const text = `${about}${tokens}/${state.budget}${cut ? ", cut" : ""}`;
  return element("span", { className, title }, bar, text);
}

export function smallPrint(row) {
  const tags = block(
    "tags",
    row.left_out && tag("left out", "failed"),
    row.reviewed && tag("✓ reviewed", "good"),
    row.shown.some((one) => one.edited) && tag("edited", "edited"),
    row.status === "failed" && tag("failed", "failed"),
    row.status === "retryable" && tag(row.reason === "redo" ? "waiting" : "to try again"),
    row.status === "skipped" && tag("skipped", "plain"),
    row.values.map(score),
    row.flags.map((flag) => tag(flag)),
  );
  return block("small-print", tags, meter(row.exported));
}
