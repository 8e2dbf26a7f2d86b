// The form of filters and the order, which is also what the address holds.

import { button, byId, element, fill, isComposing } from "./dom.js";
import { on, state } from "./state.js";

export const filters = byId("filters");
const fields = [...filters.elements].filter((field) => field.name);
const WORST_FIRST = { match: "Lowest match", verify: "Most unverified" };

export const chosen = () =>
  Object.fromEntries(fields.filter(({ value }) => value).map(({ name, value }) => [name, value]));

/** A value that a menu lacks, such as a reason that no row has any more, is added to it. */
export function choose(query) {
  for (const field of fields) {
    const value = query.get(field.name) ?? "";
    if (field.options && ![...field.options].some((option) => option.value === value)) {
      field.add(new Option(value, value));
      field.hidden = false;
    }
    field.value = value;
  }
}

/** Sets some filters, as if the person had. */
export function narrow(values) {
  for (const [name, value] of Object.entries(values)) filters.elements[name].value = value;
  filters.dispatchEvent(new Event("input"));
}

/** A menu that has not changed is left alone, since it may be open. */
export function offer(select, options) {
  const kept = select.value;
  if (kept && !options.some(([value]) => value === kept)) options.push([kept, kept]);
  const offered = [...select.options].slice(1).map(({ value, text }) => [value, text]);
  select.hidden = !options.length;
  if (JSON.stringify(offered) === JSON.stringify(options)) return;
  fill(select, select.options[0], options.map(([value, text]) => new Option(text, value)));
  select.value = kept;
}

function offerColumns({ columns }) {
  if (byId("test-column").options.length) return;
  const worst = ({ name, kind, worst }) => {
    const several = columns.filter((column) => column.kind === kind).length > 1;
    const usual = WORST_FIRST[kind] ?? `${worst === "low" ? "Lowest" : "Most"} ${name}`;
    return new Option(WORST_FIRST[kind] && several ? `${usual} (${name})` : usual, name);
  };
  const plain = ({ name }) => new Option(`By ${name}`, name);
  const group = (label, options) => element("optgroup", { label }, options);
  filters.sort.append(
    group("Worst first", columns.filter((column) => column.worst).map(worst)),
    group("Any column", columns.filter((column) => !column.worst).map(plain)),
  );
  fill(byId("test-column"), columns.map(({ name }) => new Option(name, name)));
}

const tests = () => filters.filter.value.split("\n").filter(Boolean);

function addTest() {
  const parts = ["test-column", "test-operator", "test-value"].map((id) => byId(id).value.trim());
  if (!parts[2]) return byId("test-value").focus();
  byId("test-value").value = "";
  narrow({ filter: [...tests(), parts.join(" ")].join("\n") });
}

/** Filters that may be out of sight each get a chip, which takes them off. */
function showChips() {
  const { tag, without, min, max, sort, desc, show } = chosen();
  const chip = (text, values) => button(`${text} ✕`, "tag edited", () => narrow(values));
  const others = (test) => tests().filter((other) => other !== test);
  fill(
    byId("chips"),
    tag && chip(`tag: ${tag}`, { tag: "" }),
    without && chip(`without: ${without}`, { without: "" }),
    (min || max) && chip(`${min ?? 0} to ${max ?? "any"} words`, { min: "", max: "" }),
    tests().map((test) => chip(test, { filter: others(test).join("\n") })),
  );
  filters.sort.disabled = show === "duplicates";
  byId("direction").hidden = !sort || filters.sort.disabled;
  byId("direction").textContent = desc ? "↓" : "↑";
  byId("direction").title = desc ? "Highest first" : "Lowest first";
}

export function toggleMore() {
  byId("more").hidden = !byId("more").hidden;
  byId("open-more").ariaExpanded = String(!byId("more").hidden);
}

on("overview", offerColumns);
on("listing", showChips);
filters.onsubmit = (event) => event.preventDefault();
filters.sort.oninput = () => {
  const column = state.overview.columns.find(({ name }) => name === filters.sort.value);
  filters.desc.value = column?.worst === "high" ? "1" : "";
};
byId("direction").onclick = () => narrow({ desc: filters.desc.value ? "" : "1" });
byId("open-more").onclick = toggleMore;
byId("test").oninput = (event) => event.stopPropagation();
byId("test-add").onclick = addTest;
byId("test-value").onkeydown = (event) => {
  if (event.key !== "Enter" || isComposing(event)) return;
  event.stopPropagation();
  addTest();
};
