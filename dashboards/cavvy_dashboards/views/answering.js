// Plays a query's videos, and lets an answer count only if a moment has passed since the last.
// The second half of a double click would otherwise land on the next query's button.
if (!window.cavvyAnswering) {
  window.cavvyAnswering = true;
  const BUTTONS = '[class*="st-key-answers-"] button';
  const PAUSE = 600;
  let last = -Infinity;

  const admit = (event) => {
    if (event.repeat || event.timeStamp - last < PAUSE) {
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

  const play = (video) => {
    if (video.matches?.('[class*="st-key-target-"] video')) video.play().catch(() => {});
  };
  document.addEventListener("loadeddata", (event) => play(event.target), true);
  document.querySelectorAll("video").forEach(play);
}
