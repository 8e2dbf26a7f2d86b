// What only the enlarged row shows: its commands, its history, and all that is known of it.

import { get } from "./api.js";
import { block, button, element, fill, keyed, line, when } from "./dom.js";

export function commands(row) {
  const command = (text, key, name) => {
    const made = keyed(text, key, "");
    made.dataset.command = name;
    return made;
  };
  return block(
    "actions",
    command(row.reviewed ? "Not reviewed" : "Reviewed", "r", "review"),
    command(row.left_out ? "Put back" : "Leave out", "x", "toggleOut"),
    command("Caption again", "c", "redo"),
  );
}

/** It fills itself in. `use` is given a text that the person wants back. */
export function history(row, use) {
  const holder = block("history");
  const isShown = (text) => text === row.shown.map((one) => one.text).join("\n");
  const item = ({ time, action, text }) => {
    const again = text && !isShown(text) && button("Use again", "quiet", () => use(text));
    const top = block("top", line("soft", `${when(time)} · ${action}`), again);
    return block("event", top, text && line("said", text));
  };
  get(`history/${row.id}`).then(
    (events) => fill(holder, events.length && line("label", "History"), events.map(item)),
    (error) => fill(holder, line("problem", error.message)),
  );
  return holder;
}

export function facts(row) {
  const pairs = [
    ...row.outputs.flatMap((output) => [
      output.prompt && [`${output.field}: prompt`, output.prompt],
      [`${output.field}: ${output.model}`, output.text ?? "No usable reply."],
    ]),
    ...Object.entries(row.metadata),
    ...row.pictures.flatMap(({ format, width, height, bytes, sha256 }) => [
      [format ? `${format}, ${width} × ${height}` : "file", `${bytes.toLocaleString()} bytes`],
      ["SHA-256", sha256],
    ]),
    ["job_id", row.job_id],
  ];
  const item = ([name, value]) => [
    element("dt", { className: "soft text" }, name),
    element("dd", { className: "text" }, value),
  ];
  return element("dl", {}, pairs.filter(Boolean).map(item));
}
