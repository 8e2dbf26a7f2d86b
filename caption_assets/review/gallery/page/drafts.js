// Captions that are typed and not yet saved. They are kept in the browser, by picture and key.
//
// Tabs share that storage, so each draft has an `id` there, and a tab writes only under its own.

const drafts = new Map(); // By caption: those that this tab's editors show.
const rivals = new Set(); // Other tabs' drafts of the same captions.
let prefix;

const nameOf = (row, position) => `${prefix}${row.content}/${position}/${row.key}`;
const newId = () => `${prefix}${crypto.getRandomValues(new Uint32Array(2)).join("-")}`;

/** A browser may refuse to store anything. Drafts then last until the page is reloaded. */
function inStorage(use) {
  try {
    return use(localStorage, sessionStorage);
  } catch (error) {
    console.warn("Drafts will not survive a reload.", error);
  }
}

const isOwn = (draft) => inStorage((_, tab) => tab.getItem(draft.id) !== null);

function store({ id, ...draft }) {
  inStorage((shared, tab) => {
    tab.setItem(id, "");
    shared.setItem(id, JSON.stringify(draft));
  });
}

/** If another tab has typed on in it, those words stay. */
function unstore({ id, text }) {
  inStorage((shared, tab) => {
    if (JSON.parse(shared.getItem(id))?.text === text) shared.removeItem(id);
    tab.removeItem(id);
  });
}

/** Another tab has taken over one of this tab's drafts, and may save or type something else. */
function storeAgain({ key }) {
  const draft = [...drafts.values()].find(({ id }) => id === key);
  if (draft && isOwn(draft)) store(Object.assign(draft, { id: newId() }));
}

export function loadDrafts(dataset) {
  prefix = `draft/${dataset}/`;
  const stored = (inStorage(Object.entries) ?? [])
    .filter(([id]) => id.startsWith(prefix))
    .map(([id, value]) => ({ ...JSON.parse(value), id }));
  for (const draft of stored.sort((one, other) => isOwn(other) - isOwn(one))) {
    const name = nameOf(draft, draft.position);
    if (drafts.has(name)) rivals.add(draft);
    else drafts.set(name, draft);
  }
  addEventListener("storage", storeAgain);
}

export const allDrafts = () => [...drafts.values(), ...rivals];
export const draftOf = (row, position) => drafts.get(nameOf(row, position));
export const isRival = (draft) => rivals.has(draft);

/** `replaces` is the caption that the person saw when they began. */
export function keepDraft(row, position, replaces, text) {
  const old = draftOf(row, position);
  const id = old && isOwn(old) ? old.id : newId();
  const draft = { id, content: row.content, key: row.key, position, replaces, text };
  drafts.set(nameOf(row, position), draft);
  store(draft);
  if (old && old.id !== id) unstore(old);
}

/** After whatever has been typed there, so that it replaces no words. */
export function addToDraft(row, position, replaces, text) {
  const draft = draftOf(row, position);
  if (draft) keepDraft(row, position, draft.replaces, `${draft.text}\n${text}`);
  else keepDraft(row, position, replaces, text);
}

export function dropDraft(draft) {
  if (!draft) return;
  if (!rivals.delete(draft)) drafts.delete(nameOf(draft, draft.position));
  unstore(draft);
}
