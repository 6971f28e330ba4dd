// Ties an episode's video to its charts: a line follows the video, and a click moves the video.
if (!window.cavvyPlayhead) {
  window.cavvyPlayhead = true;
  const EPISODE = '[class*="st-key-episode-"]';
  const CHART = '[data-testid="stVegaLiteChart"]';
  const frameOf = (chart) => chart.querySelector(".role-frame > g > path.background");

  const follow = (video) => {
    for (const chart of video.closest(EPISODE)?.querySelectorAll(CHART) ?? []) {
      const frame = frameOf(chart);
      if (!frame || !video.duration) continue;
      let line = frame.parentNode.querySelector(".playhead");
      if (!line) {
        line = document.createElementNS(frame.namespaceURI, "rect");
        line.setAttribute("class", "playhead");
        line.style.cssText = "width: 2px; fill: currentColor; pointer-events: none";
        frame.parentNode.append(line);
      }
      const { width, height } = frame.getBBox();
      line.setAttribute("height", height);
      line.setAttribute("x", (width * video.currentTime) / video.duration);
    }
  };

  const play = (video) => {
    follow(video);
    if (video.isConnected && !video.paused) requestAnimationFrame(() => play(video));
  };

  // A video's events do not bubble, so they are caught on their way down.
  document.addEventListener("play", (event) => play(event.target), true);
  document.addEventListener("timeupdate", (event) => follow(event.target), true);
  document.addEventListener("click", (event) => {
    const chart = event.target.closest?.(CHART);
    const video = chart?.closest(EPISODE)?.querySelector("video");
    const box = video?.duration && frameOf(chart)?.getBoundingClientRect();
    if (!box) return;
    const share = Math.min(1, Math.max(0, (event.clientX - box.left) / box.width));
    video.currentTime = share * video.duration;
  });
}
