// Plays the enlarged row's clip. What this browser cannot decode is asked for again, converted.

import { address, ask } from "./api.js";
import { byId, element } from "./dom.js";

const CONVERTED_SECONDS = 300;

export function player(row) {
  const notice = element("span", { role: "status" }, "Loading the clip…");
  const video = element("video", {
    ariaLabel: row.key,
    poster: address(`small/${row.id}/0`),
    src: address(`clip/${row.id}`),
    autoplay: !matchMedia("(prefers-reduced-motion: reduce)").matches,
    controls: true,
    loop: true,
    muted: true,
    playsInline: true,
  });
  let isConverted = false;

  async function fallBack() {
    if (!isConverted) {
      isConverted = true;
      notice.textContent = "Converting the clip for this browser…";
      video.src = address(`converted/${row.id}`);
    } else notice.textContent = await whyNot(video.src);
  }

  video.onerror = fallBack;
  video.onloadedmetadata = () => {
    // A browser that knows only the sound's codec plays that alone, and reports no error.
    if (!video.videoWidth) return fallBack();
    const isShortened = Math.abs(video.duration - CONVERTED_SECONDS) < 0.5;
    notice.textContent = isShortened ? `This is the first ${CONVERTED_SECONDS / 60} minutes.` : "";
  };
  // On the player, Space pauses. Anywhere else it selects the row.
  video.onkeydown = (event) => void (event.key === " " && event.stopPropagation());
  return [video, notice];
}

async function whyNot(url) {
  const options = { headers: { Range: "bytes=0-0" } };
  if ((await fetch(url, options).catch(() => null))?.ok) return "This browser cannot play WebM.";
  return ask(url, options).catch((error) => error.message);
}

/** A player that has left the page goes on loading, which would keep the server converting. */
function release(video) {
  video.onerror = null;
  video.removeAttribute("src");
  video.load();
}

new MutationObserver((changes) => {
  for (const frame of changes.flatMap((change) => [...change.removedNodes]))
    frame.querySelectorAll?.("video").forEach(release);
}).observe(byId("detail-media"), { childList: true });
