// Keeps the page's episodes at one step: their videos, a line on their charts, and their captions.
// A video has a frame for the state before each step, and one more for the end.
if (!window.cavvyPlayhead) {
  window.cavvyPlayhead = true;
  const EPISODE = '[class*="st-key-episode-"]';
  const CHART = '[data-testid="stVegaLiteChart"]';
  const frameOf = (chart) => chart.querySelector(".role-frame > g > path.background");

  const episodeOf = (element) => {
    const root = element.closest?.(EPISODE);
    const caption = root?.querySelector(".present-step");
    if (!caption) return null;
    const facts = (caption.facts ??= JSON.parse(caption.dataset.episode));
    const video = root.querySelector("video");
    const rate = (facts.steps + 1) / video?.duration;
    return { ...facts, root, caption, rate, video: rate ? video : null };
  };
  const episodes = () => [...document.querySelectorAll(EPISODE)].map(episodeOf).filter(Boolean);
  const stepOf = ({ video, rate, steps }) => Math.min(steps, Math.floor(video.currentTime * rate));

  const mark = ({ root, caption, steps, span, actions }, step) => {
    const action = step < actions.length ? `: ${actions[step]}` : "";
    caption.textContent = step < steps ? `Step ${step} of ${steps}${action}` : "The end";
    for (const frame of [...root.querySelectorAll(CHART)].map(frameOf).filter(Boolean)) {
      let line = frame.parentNode.querySelector(".playhead");
      if (!line) {
        line = document.createElementNS(frame.namespaceURI, "rect");
        line.setAttribute("class", "playhead");
        frame.parentNode.append(line);
      }
      const { width, height } = frame.getBBox();
      line.setAttribute("height", height);
      line.setAttribute("x", (width * Math.min(steps, step + 0.5)) / span - 1);
    }
  };

  const goTo = (episode, wanted) => {
    const [step, { video }] = [Math.min(wanted, episode.steps), episode];
    mark(episode, step);
    if (!video || stepOf(episode) === step) return;
    video.currentTime = (step + 0.5) / episode.rate;
    video.sentTo = video.currentTime;
  };

  // The others do what this video does. One that is shorter waits at its end.
  const lead = (leader) => {
    const [step, { video }] = [stepOf(leader), leader];
    for (const other of episodes().filter((own) => own.root !== leader.root && own.video)) {
      if (video.paused || other.video.paused || video.seeking) goTo(other, step);
      if (video.paused) other.video.pause();
      else if (step < other.steps) {
        other.video.playbackRate = (video.playbackRate * leader.rate) / other.rate;
        other.video.play().catch(() => {});
      }
    }
  };

  const follow = (episode) => {
    const step = stepOf(episode);
    mark(episode, step);
    for (const other of episodes()) if (!other.video) goTo(other, step);
  };

  const play = (episode) => {
    follow(episode);
    if (episode.video.isConnected && !episode.video.paused) requestAnimationFrame(() => play(episode));
  };

  // A video's events do not bubble, so they are caught on their way down.
  const on = (type, handle) => {
    const listener = ({ target }) => episodeOf(target)?.video && handle(episodeOf(target));
    document.addEventListener(type, listener, true);
  };
  on("timeupdate", follow);
  on("play", play);
  on("play", lead);
  on("ratechange", (own) => own.video.paused || lead(own));
  on("pause", (own) => own.video.ended || stepOf(own) === own.steps || lead(own));
  on("seeking", (own) => Math.abs(own.video.currentTime - own.video.sentTo) < 1e-4 || lead(own));
  on("loadeddata", () => {
    for (const own of episodes()) {
      own.video?.pause();
      goTo(own, 0);
    }
  });

  document.addEventListener("click", (event) => {
    const chart = event.target.closest?.(CHART);
    const [episode, box] = chart ? [episodeOf(chart), frameOf(chart)?.getBoundingClientRect()] : [];
    if (!episode || !box) return;
    const step = Math.floor((episode.span * Math.max(0, event.clientX - box.left)) / box.width);
    for (const own of episodes()) goTo(own, step);
  });
}
