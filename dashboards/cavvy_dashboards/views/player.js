// Plays a session. Moves wait in a queue and go to the server one at a time, so each counts once.
const KEY_NAMES = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", " ": "Space" };
const NUDGES = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowDown: [1, -1], ArrowUp: [1, 1] };
const TYPING = "textarea, select, [contenteditable=true], input:not([type=range])";
const LOOK_EVERY = 3000;

const short = (number) => String(Number.isInteger(number) ? number : +number.toPrecision(4));
const keyOf = (event) => (event.key.length === 1 ? event.key.toLowerCase() : event.key);

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function addKeys(parent, keys) {
  for (const key of keys) add(parent, "kbd", { textContent: KEY_NAMES[key] ?? key.toUpperCase() });
}

function addSlider(parent, { label, low, high, is_whole, start }, place) {
  const row = add(parent, "label");
  add(row, "span", { textContent: label });
  const isBounded = low !== null && high !== null;
  const type = isBounded ? "range" : "number";
  const bounds = { min: low ?? "", max: high ?? "", step: is_whole ? 1 : "any" };
  const input = add(row, "input", { type, ...bounds, value: start, ariaLabel: label });
  const output = add(row, "output");
  addKeys(add(row, "span"), Object.keys(NUDGES).filter((key) => NUDGES[key][0] === place));
  const show = (input.oninput = () => (output.value = isBounded ? short(+input.value) : ""));
  show();
  const stride = is_whole ? 1 : isBounded ? (high - low) / 10 : 0.1;
  const nudge = (sign) => {
    const value = +(+input.value + sign * stride).toFixed(9);
    input.value = Math.min(high ?? Infinity, Math.max(low ?? -Infinity, value));
    show();
  };
  return { read: () => +input.value, nudge };
}

class Player {
  queue = [];
  held = [];
  byKey = new Map();
  stopping = new AbortController();

  constructor(root, data) {
    Object.assign(this, { root, data });
    this.sliders = data.sliders.map((own, place) => addSlider(this.find(".sliders"), own, place));
    const stepping = this.sliders.length ? [{ label: "Step", keys: [" "] }] : data.buttons;
    this.actions = stepping.map((own) => this.addButton(".actions", { ...own, call: "step" }));
    this.keep = this.addButton(".verdict", { label: "Keep episode", keys: ["k"], call: "keep" });
    this.discard = this.addButton(".verdict", { label: "Discard", keys: ["x"], call: "discard" });

    const { signal } = this.stopping;
    document.addEventListener("keydown", (event) => this.keyDown(event), { signal });
    document.addEventListener("keyup", (event) => this.keyUp(event), { signal });
    for (const type of ["blur", "pagehide"]) addEventListener(type, () => this.pause(), { signal });
    this.find("select").onchange = (event) => {
      event.target.blur();
      this.pause();
    };
    this.looking = setInterval(() => this.queue.length || this.send({ call: "look" }), LOOK_EVERY);
    this.send({ call: "look" });
  }

  find(selector) {
    return this.root.querySelector(selector);
  }

  addButton(place, control) {
    control.button = add(this.find(place), "button", { disabled: true });
    add(control.button, "span", { textContent: control.label });
    addKeys(control.button, control.keys);
    for (const key of control.keys) this.byKey.set(key, control);
    control.button.onclick = (event) => {
      if (event.detail) control.button.blur(); // Or Enter would press it again.
      if (control.call === "step" || event.detail < 2) this.press(control);
    };
    return control;
  }

  keyDown(event) {
    const [target] = event.composedPath();
    if (event.ctrlKey || event.metaKey || event.altKey || target.matches?.(TYPING)) return;
    const key = keyOf(event);
    if (key === " " && target.matches?.("button")) return; // It is about to be clicked.
    const [place, sign] = NUDGES[key] ?? [];
    const control = this.byKey.get(key);
    if (this.sliders[place] && !target.matches?.("input")) this.sliders[place].nudge(sign);
    else if (!control) return;
    event.preventDefault();
    if (!control) return;
    if (control.call === "step" && !event.repeat) this.held.push(control);
    // A key that is held repeats no faster than the server answers, and so stops when let go.
    const mayRepeat = control.call === "step" && !this.queue.length && !this.pace;
    if (!event.repeat || mayRepeat) this.press(control);
  }

  keyUp(event) {
    this.held = this.held.filter((own) => own !== this.byKey.get(keyOf(event)));
  }

  get pace() {
    return +this.find("select").value;
  }

  press(control) {
    if (control.call === "step") {
      this.last = control;
      if (this.pace && !this.ticking) this.ticking = setInterval(() => this.tick(), 1000 / this.pace);
      else if (this.pace) return void (this.tapped = control);
    }
    this.send(this.moveOf(control));
  }

  tick() {
    if (this.queue.length) return;
    const resting = this.actions.find((own) => own.is_rest) ?? this.last;
    this.send(this.moveOf(this.tapped ?? this.held.at(-1) ?? resting));
    this.tapped = null;
  }

  pause() {
    clearInterval(this.ticking);
    Object.assign(this, { ticking: null, tapped: null, held: [] });
  }

  moveOf(control) {
    const action = this.sliders.length ? this.sliders.map((own) => own.read()) : control.action;
    return { call: control.call, action, control };
  }

  async send(move) {
    if (this.queue.push(move) > 1) return;
    for (; this.queue.length; this.queue.shift()) {
      if (this.isPointless(this.queue[0])) continue;
      try {
        await this.request(this.queue[0]);
      } catch (error) {
        this.queue.length = 1;
        this.pause();
        this.say(error instanceof TypeError ? "The dashboard does not answer." : error.message, true);
        this.isCutOff = true;
      }
    }
  }

  // Keys that are pressed just as an episode ends, and a second Keep.
  isPointless({ call }) {
    if (call === "look") return false;
    if (call === "keep") return !this.view?.canKeep;
    return !this.view || this.view.ending || (call === "step" && this.view.done);
  }

  async request({ call, action, control }) {
    const body = JSON.stringify({ session: this.data.session, turn: this.view?.turn, call, action });
    const response = await fetch(this.data.url, { method: "POST", body });
    if (!response.ok) throw new Error(await response.text());
    const [before, view] = [this.view, await response.json()];
    const isNews = view.turn !== before?.turn || view.ending !== before?.ending || this.isCutOff;
    Object.assign(this, { view, isCutOff: false });
    if (view.done || view.ending || view.problem || !["step", "look"].includes(call)) this.pause();
    if (call === "look" && !isNews) return;
    await this.draw(view, control);
    const lead = { keep: "Kept. ", discard: "Discarded. " }[call] ?? "";
    this.say(view.problem ?? lead + this.advice(view), view.problem || view.ending);
  }

  async draw(view, pressed) {
    const image = this.find("img");
    image.hidden = !view.picture;
    if (view.picture) await Object.assign(image, { src: view.picture }).decode().catch(() => {});
    for (const [selector, text] of [[".mission", view.mission], ["pre", view.text]]) {
      Object.assign(this.find(selector), { textContent: text, hidden: !text });
    }
    for (const cell of this.root.querySelectorAll("[data-shows]")) {
      cell.textContent = short(view[cell.dataset.shows]);
    }
    this.actions.forEach((own, place) => {
      const isForbidden = !this.sliders.length && view.mask?.[place] === false;
      own.button.disabled = Boolean(view.done || view.ending || isForbidden);
      own.button.classList.toggle("last", own === pressed);
    });
    this.keep.button.disabled = !view.canKeep;
    this.keep.button.classList.toggle("urged", view.canKeep && view.done);
    this.discard.button.disabled = Boolean(view.ending);
    this.root.dataset.turn = view.turn;
  }

  advice({ ending, done, terminated, canKeep, steps }) {
    if (ending) return `${ending} Kept episodes are safe${canKeep ? ", and you can keep this one" : ""}.`;
    if (done) return `${terminated ? "The episode has ended" : "Time is up"}. Keep it, or discard it.`;
    if (steps) return "Play on. If you keep the episode now, it is stored as cut short.";
    return "A new episode is ready. Press a key or a button to play.";
  }

  say(text, isWrong) {
    this.find(".status").textContent = text;
    this.find(".status").classList.toggle("wrong", Boolean(isWrong));
  }

  stop() {
    this.stopping.abort();
    this.pause();
    clearInterval(this.looking);
  }
}

// Streamlit may call this again for the same element, which must not listen to the keys twice.
export default function ({ parentElement, data }) {
  const root = parentElement.querySelector(".player");
  root.player?.stop();
  for (const made of root.querySelectorAll(".sliders, .actions, .verdict")) made.replaceChildren();
  const player = (root.player = new Player(root, data));
  return () => player.stop();
}
