// Shows a row's media, on its card and enlarged.

import { address, ask } from "./api.js";
import { block, element } from "./dom.js";
import { player } from "./player.js";

const note = (text) => element("span", {}, text);

export function frame(row, { large = false } = {}) {
  if (row.is_clip && large) return block("frame player", player(row));
  const pictures = row.pictures.map((_, index) => picture(row, index, large));
  const kind = row.is_clip ? "frame clip" : "frame";
  return block(kind, pictures.length ? pictures : note("No picture"));
}

/** A `large` one shows the thumbnail until the picture itself has come. */
function picture(row, index, large) {
  const image = (size) =>
    element("img", { src: address(`${size}/${row.id}/${index}`), alt: row.key });
  const small = image("small");
  if (large) {
    const sharp = image("large");
    sharp.onload = () => small.replaceWith(sharp);
  }
  small.onerror = () => ask(small.src).catch((error) => small.replaceWith(note(error.message)));
  return small;
}
