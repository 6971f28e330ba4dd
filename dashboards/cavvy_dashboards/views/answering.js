// Plays a query's videos, and lets an answer count only if a moment has passed since the last.
// The second half of a double click would otherwise land on the next query's button.
if (!window.cavvyAnswering) {
  window.cavvyAnswering = true;
  const BUTTONS = '[class*="st-key-answers-"] button';
  const PAUSE = 600;
  let last = -Infinity;

  const admit = (event) => {
    if (event.repeat || event.detail > 1 || event.timeStamp - last < PAUSE) {
      event.stopImmediatePropagation();
      event.preventDefault();
    } else {
      last = event.timeStamp;
    }
  };

  const isShortcut = (event) =>
    /^[abts1-5]$/i.test(event.key) &&
    !(event.ctrlKey || event.metaKey || event.altKey) &&
    !event.target.matches?.("input, textarea") &&
    document.querySelector(BUTTONS);

  addEventListener("click", (event) => event.target.closest?.(BUTTONS) && admit(event), true);
  addEventListener("keydown", (event) => isShortcut(event) && admit(event), true);

  // A query's videos start together, and again a moment after the last has ended.
  const VIDEOS = '[class*="st-key-target-"] video';
  const [SHORTEST_SECONDS, SLOWEST, REST] = [2, 0.1, 1000];
  let replaying;

  const playAll = () => {
    const videos = [...document.querySelectorAll(VIDEOS)].filter((own) => own.duration);
    const longest = Math.max(...videos.map((own) => own.duration));
    for (const video of videos) {
      video.playbackRate = Math.max(SLOWEST, Math.min(1, longest / SHORTEST_SECONDS));
      video.currentTime = 0;
      video.play().catch(() => {});
    }
  };

  const playSoon = (event, delay) => {
    if (!event.target.matches?.(VIDEOS)) return;
    const videos = [...document.querySelectorAll(VIDEOS)];
    if (event.type === "ended" && !videos.every((own) => own.ended)) return;
    clearTimeout(replaying);
    replaying = setTimeout(playAll, delay);
  };

  document.addEventListener("loadeddata", (event) => playSoon(event, 50), true);
  document.addEventListener("ended", (event) => playSoon(event, REST), true);
  playAll();

  // The controls would cover the bottom of the picture, which is often where the agent is.
  const hidden = `${VIDEOS}:not(:hover, :focus)::-webkit-media-controls { display: none }`;
  document.head.append(Object.assign(document.createElement("style"), { textContent: hidden }));
}
