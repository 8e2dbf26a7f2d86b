// Captions that are typed and not yet saved. They are kept in the browser, by picture and key.

const drafts = new Map();
let prefix;

const nameOf = (row, position) => `${prefix}${row.content}/${position}/${row.key}`;

/** A browser may refuse to store anything. Drafts then last until the page is reloaded. */
function inStorage(use) {
  try {
    use(localStorage);
  } catch (error) {
    console.warn("Drafts will not survive a reload.", error);
  }
}

const store = (draft, name) => inStorage((storage) => storage.setItem(name, JSON.stringify(draft)));

export function loadDrafts(dataset) {
  prefix = `draft/${dataset}/`;
  inStorage((storage) => {
    for (const [name, value] of Object.entries(storage))
      if (name.startsWith(prefix)) drafts.set(name, JSON.parse(value));
  });
}

export const allDrafts = () => [...drafts.values()];
export const draftOf = (row, position) => drafts.get(nameOf(row, position));

/** `replaces` is the caption that the person saw when they began. */
export function keepDraft(row, position, replaces, text) {
  const draft = { content: row.content, key: row.key, position, replaces, text };
  drafts.set(nameOf(row, position), draft);
  store(draft, nameOf(row, position));
}

/** After whatever has been typed there, so that it replaces no words. */
export function addToDraft(row, position, replaces, text) {
  const draft = draftOf(row, position);
  if (draft) keepDraft(row, position, draft.replaces, `${draft.text}\n${text}`);
  else keepDraft(row, position, replaces, text);
}

/** Another tab may have stored its own draft of the same caption, and that one stays. */
export function dropDraft(row, position) {
  const name = nameOf(row, position);
  const own = JSON.stringify(drafts.get(name));
  drafts.delete(name);
  inStorage((storage) => storage.getItem(name) === own && storage.removeItem(name));
}
