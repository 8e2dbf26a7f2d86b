// How a row looks. Text reaches the page only as text nodes and properties, never as markup.

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(Boolean));
  return made;
}

export const block = (className, ...children) => element("div", { className }, ...children);
export const line = (className, ...children) => element("p", { className }, ...children);
const button = (text, className, onclick) =>
  element("button", { type: "button", className, onclick }, text);

function highlighted(text, search) {
  if (!search) return [text];
  const pattern = new RegExp(`(${search.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "iu");
  return text.split(pattern).map((part, at) => (at % 2 ? element("mark", {}, part) : part));
}

/** A `large` one shows the thumbnail until the picture itself has come. */
export function frame(row, { large = false } = {}) {
  const note = (text) => element("span", {}, text);
  const pictures = row.pictures.map((_, index) => {
    const picture = element("img", { src: `small/${row.id}/${index}`, alt: row.key });
    if (large) {
      const sharp = element("img", { src: `large/${row.id}/${index}`, alt: row.key });
      sharp.onload = () => picture.replaceWith(sharp);
    }
    picture.onerror = async () => {
      const why = await fetch(picture.src)
        .then((reply) => reply.json())
        .catch(() => ({}));
      picture.replaceWith(note(why.error ?? "No picture"));
    };
    return picture;
  });
  return block("frame", pictures.length ? pictures : note("No picture"));
}

function outcome(result, search) {
  if (!result) return [line("soft", "That recipe has no result for this row.")];
  if (result.captions.length) {
    return result.captions.map((text) => line("text", highlighted(text, search)));
  }
  const reason = result.reason && element("b", {}, result.reason, " ");
  return [line(result.status === "retryable" ? "soft" : "problem", reason, result.detail)];
}

function tags(row) {
  const tag = (text, kind = "") => element("span", { className: `tag ${kind}` }, text);
  return block(
    "tags",
    row.edit !== null && tag("edited", "edited"),
    row.status === "failed" && tag("failed", "failed"),
    row.status === "retryable" && tag("to try again"),
    row.flags.map((flag) => tag(flag)),
  );
}

/** The words beside a picture. `view` has `search`, `comparing` and `onEdit`. */
export function body(row, view, ...more) {
  const own =
    row.edit === null
      ? outcome(row, view.search)
      : line("text", highlighted(row.edit, view.search));
  const key = element("p", { className: "key", title: row.key }, highlighted(row.key, view.search));
  const edit = row.editable && button("Edit", "quiet", view.onEdit);
  const other = view.comparing && block("side other", outcome(row.other, view.search));
  return block(
    "body",
    block("top", key, edit),
    block("sides", block("side own", own, tags(row)), other),
    ...more,
  );
}

export function facts(row) {
  const pairs = [
    ...row.outputs.flatMap((output) => [
      [`${output.field}: prompt`, output.prompt],
      [`${output.field}: ${output.model}`, output.text ?? "No usable reply."],
    ]),
    ...Object.entries(row.metadata),
    ...row.pictures.flatMap(({ format, width, height, bytes, sha256 }) => [
      [format ? `${format}, ${width} × ${height}` : "file", `${bytes.toLocaleString()} bytes`],
      ["SHA-256", sha256],
    ]),
    ["job_id", row.job_id],
  ];
  const items = pairs.flatMap(([name, value]) => [
    element("dt", { className: "soft text" }, name),
    element("dd", { className: "text" }, value),
  ]);
  return element("dl", {}, items);
}

/** `save` takes the new text, or null to withdraw the edit, and may throw. */
export function editor(row, save, cancel) {
  const before = row.edit ?? row.captions[0] ?? "";
  const area = element("textarea", { value: before, ariaLabel: "Caption", dir: "auto" });
  const problem = element("p", { className: "problem", role: "alert", hidden: true });
  const send = (text) =>
    save(text).catch((error) =>
      Object.assign(problem, { hidden: false, textContent: error.message }),
    );
  // Saving the model's own words would pin them against every later recipe.
  const submit = () => (before && area.value === before ? cancel() : send(area.value));
  const actions = block(
    "actions",
    button("Save", "primary", submit),
    button("Cancel", "", cancel),
    row.edit !== null && button("Withdraw edit", "", () => send(null)),
  );
  const made = block("editor", area, problem, actions);
  made.onkeydown = (event) => {
    event.stopPropagation();
    const saving = event.key === "Enter" && event.target === area && !event.shiftKey;
    if (event.isComposing || !(saving || event.key === "Escape")) return;
    event.preventDefault();
    (saving ? submit : cancel)();
  };
  return made;
}
