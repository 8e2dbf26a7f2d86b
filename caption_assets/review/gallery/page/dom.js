// Makes elements. Text reaches the page only as text nodes and properties, never as markup.

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat(Infinity).filter(Boolean));
  return made;
}

export const byId = (id) => document.getElementById(id);
export const block = (className, ...children) => element("div", { className }, ...children);
export const line = (className, ...children) => element("p", { className }, ...children);
export const button = (text, className, onclick) =>
  element("button", { type: "button", className, onclick }, text);
export const counted = (count, noun) =>
  `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

/** Whether a key belongs to an input method. Safari says so only by the key code. */
export const isComposing = (event) => event.isComposing || event.keyCode === 229;

export function highlighted(text, search) {
  if (!search) return [text];
  const escaped = search.normalize().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const parts = text.normalize().split(new RegExp(`(${escaped})`, "iu"));
  return parts.map((part, at) => (at % 2 ? element("mark", {}, part) : part));
}

export const fill = (holder, ...children) =>
  holder.replaceChildren(...children.flat(Infinity).filter(Boolean));

/** A button that shows its key. */
export const keyed = (text, key, className, onclick) =>
  button([text, " ", element("kbd", { ariaHidden: "true" }, key)], className, onclick);

export function when(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], { dateStyle: isToday ? undefined : "medium", timeStyle: "short" });
}

/** Runs `work` once the calls have paused. Its signal aborts when a later call comes. */
export function debounced(work, milliseconds) {
  let timer;
  let running = new AbortController();
  return () => {
    clearTimeout(timer);
    running.abort();
    timer = setTimeout(work, milliseconds, (running = new AbortController()).signal);
  };
}

/** A setting that the browser keeps, if it will. */
export const remembered = {
  get(name) {
    try {
      return JSON.parse(localStorage.getItem(name));
    } catch {
      return null;
    }
  },
  set(name, value) {
    try {
      localStorage.setItem(name, JSON.stringify(value));
    } catch (error) {
      console.warn("This setting will not survive a reload.", error);
    }
  },
};
