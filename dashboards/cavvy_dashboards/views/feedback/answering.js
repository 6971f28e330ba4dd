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

  addEventListener("click", (event) => event.target.closest?.(BUTTONS) && admit(event), true);

  // Streamlit gives up its keys in any input, even a switch or a slider. So they are pressed here.
  const TYPING = "textarea, input:not([type=checkbox], [type=radio], [type=range])";
  const onKey = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches?.(TYPING)) return;
    const keys = [...document.querySelectorAll(`${BUTTONS} kbd`)];
    const key = keys.find((own) => own.textContent === event.key.toUpperCase());
    if (!key) return;
    event.stopImmediatePropagation();
    if (!event.repeat) key.closest("button").click();
  };
  addEventListener("keydown", onKey, true);

  // A field that has had its say gives the keys back: a list that has closed, a name after Enter.
  const release = () => {
    const field = document.activeElement;
    const isDone = field.matches('input:not([aria-expanded="true"])') && field.matches(TYPING);
    if (isDone && document.querySelector(BUTTONS)) field.blur();
  };
  addEventListener("keyup", ({ key }) => /^(Enter|Escape)$/.test(key) && setTimeout(release), true);
  addEventListener("click", () => setTimeout(() => document.activeElement.role && release()), true);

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
}
