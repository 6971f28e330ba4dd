"""A query's targets, and the form for each kind of answer.

Every widget's key names its query, and every button is bound to the targets that it was drawn
with. So a click that arrives late cannot answer the next query. The rater is bound to nothing: it
is whoever is there at the click.
"""

import functools
import hashlib
import string
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import streamlit as st

from cavvy import CavvyError, InputError, feedback
from cavvy.feedback import Target
from cavvy_dashboards import controls, elements, pages, raters
from cavvy_dashboards.views.feedback import clips, records

Answer = Callable[[], dict[str, Any]]


@dataclass(frozen=True)
class Asked:
    kind: str
    targets: tuple[Target, ...]

    def key(self, name: object) -> str:
        named = self.kind, list(map(str, self.targets)), name
        return hashlib.sha256(repr(named).encode()).hexdigest()[:24]

    def value(self, name: object) -> Any:
        return st.session_state.get(self.key(name))

    def button(self, label: str, answer: Answer, about: Target | None = None, **style: Any) -> None:
        """With `about`, it is on a part of the query, which then stays."""
        save = functools.partial(self._save, answer, about)
        _button(label, self.key((label, str(about))), save, **style)

    def next_button(self, label: str = "Skip") -> None:
        _button(label, self.key("next"), self._pass, shortcut="S")

    def _save(self, answer: Answer, about: Target | None, rater: str) -> None:
        record = feedback.give(self.kind, about or self.targets, rater=rater, **answer())
        st.session_state["answered"][record.id] = self.targets
        if about is None:
            self._leave()

    def _pass(self, rater: str) -> None:
        st.session_state["passed"].append(self.targets)
        self._leave()

    def _leave(self) -> None:
        if st.session_state["targets"] == self.targets:
            st.session_state["targets"] = ()


def ask(asked: Asked, shows_reward: bool) -> None:
    question, form = _FORMS[asked.kind]
    elements.section(question)
    if asked.kind == "correction":
        _correction(asked, shows_reward)
    elif form in (_features, _text):
        screen, answer = st.columns(2, gap="medium")
        with screen:
            clips.show(asked.targets, shows_reward)
        with answer:
            form(asked)
    else:
        clips.show(asked.targets, shows_reward, _rank_of(asked))
        form(asked)


def offer_undo(rater: str) -> None:
    for last in feedback.records(rater=rater, scripted=False, last=1):
        with _bar("undo"):
            undo = functools.partial(_undo, last.id)
            _button("Undo", f"undo-{last.id}", undo, icon=":material/undo:")
            st.text(f"Last saved by {last.rater}. {records.summary(last)}", width="stretch")


def _undo(answer: str, rater: str) -> None:
    feedback.undo(answer, rater=rater)
    st.session_state["targets"] = st.session_state["answered"].pop(answer, ())


def _button(label: str, key: str, action: Callable[[str], None], **style: Any) -> None:
    """`action` is given the rater. A server that has restarted has no callback for a button that
    it has not drawn yet, and learns of the click only here."""

    def act() -> None:
        try:
            if rater := raters.present():  # A callback runs before the page asks who is there.
                action(rater)
        except CavvyError as error:
            st.session_state["refusal"] = str(error)

    had_callback = key in st.session_state
    if st.button(label, key=key, on_click=act, **style) and not had_callback:
        act()
        st.rerun()


def _bar(name: str = "main", **style: Any) -> Any:
    """answering.js knows these by their key."""
    return st.container(
        key=f"answers-{name}", horizontal=True, vertical_alignment="center", **style
    )


def _always(**answer: Any) -> Answer:
    return lambda: answer


def _comparison(asked: Asked) -> None:
    with _bar(horizontal_alignment="center"):
        asked.button("A is better", _always(ranks=[1, 2]), shortcut="A", type="primary")
        asked.button("Tie", _always(ranks=[1, 1]), shortcut="T")
        asked.button("B is better", _always(ranks=[2, 1]), shortcut="B", type="primary")
        asked.button("Skip", _always(skip=True), shortcut="S")


def _rank_of(asked: Asked) -> Callable[[int], object] | None:
    places = range(1, len(asked.targets) + 1)

    def draw(place: int) -> object:
        label = f"Rank of {string.ascii_uppercase[place]}"
        return st.segmented_control(label, places, key=asked.key(place))

    return draw if asked.kind == "ranking" else None


def _ranking(asked: Asked) -> None:
    def ranks() -> dict[str, Any]:
        given = [asked.value(place) for place in range(len(asked.targets))]
        if None in given:
            raise InputError("Give each of them a rank.")
        return {"ranks": given}

    with _bar(horizontal_alignment="center"):
        asked.button("Save", ranks, type="primary")
        asked.button("Skip", _always(skip=True), shortcut="S")


def _rating(asked: Asked) -> None:
    with _bar(horizontal_alignment="center"):
        for value, word in enumerate(["Very bad", "Bad", "Fair", "Good", "Very good"], start=1):
            asked.button(word, _always(value=value), shortcut=str(value))
        asked.next_button()


def _demonstration(asked: Asked) -> None:
    with _bar(horizontal_alignment="center"):
        asked.button("Save as a demonstration", _always(), type="primary")
        asked.next_button()
    pages.link("demonstrate", "Or play it yourself")


def _features(asked: Asked) -> None:
    names = controls.features(clips.clip(asked.targets[0]).spaces)
    hint = "Choose parts of the observation, or type your own"
    key = asked.key("features")
    st.multiselect("Features", names, key=key, accept_new_options=True, placeholder=hint)
    _save_or_skip(asked, "features")


def _text(asked: Asked) -> None:
    st.text_area("Comment", key=asked.key("text"))
    _save_or_skip(asked, "text")


def _save_or_skip(asked: Asked, name: str) -> None:
    with _bar():
        asked.button("Save", lambda: {name: asked.value(name)}, type="primary")
        asked.next_button()


def _correction(asked: Asked, shows_reward: bool) -> None:
    [target] = asked.targets
    clip = clips.clip(target)
    left, middle, right = st.columns(3, gap="medium")
    with left:
        clips.show([target], shows_reward)
    step = clip.steps.start
    if len(clip.steps) > 1:
        step = right.slider("Step", step, clip.steps.stop - 1, key=asked.key("step"))
    with middle:
        clips.show_step(clip, step)
    with right:
        taken = None if clip.episode.actions is None else clip.episode.actions[step]
        if taken is not None:
            st.text(f"It chose: {controls.action_text(clip.spaces, taken)}")
        action = _action(asked, clip, step, taken)
    with _bar(horizontal_alignment="center"):
        asked.button("Save", action, Target(target.dataset, target.episode, step), type="primary")
        asked.next_button("Next")


def _action(asked: Asked, clip: "feedback.Clip", step: int, taken: Any) -> Answer:
    """Widgets for one legal action other than the one `taken`, and a way to read them."""
    if buttons := controls.buttons(clip.spaces):
        masks = clip.episode.masks
        legal = [own for n, own in enumerate(buttons) if masks is None or masks[step, n]]
        labels = {own.action: own.label for own in legal if own.action != taken}
        key = asked.key(("action", step))
        st.selectbox("It should have chosen", list(labels), None, labels.__getitem__, key)
        return lambda: {"action": asked.value(("action", step))}
    sliders = controls.sliders(clip.spaces)
    starts = [own.start for own in sliders] if taken is None else taken.ravel().tolist()
    for own, start in zip(sliders, starts, strict=True):
        number: Any = int if own.is_whole else float
        low, high = (None if side is None else number(side) for side in (own.low, own.high))
        is_span = low is not None and high is not None and low < high
        widget: Any = st.slider if is_span else st.number_input
        start = min(max(start, start if low is None else low), start if high is None else high)
        widget(own.label, low, high, number(start), key=asked.key((own.label, step)))
    return lambda: {"action": [asked.value((own.label, step)) for own in sliders]}


_FORMS: dict[str, tuple[str, Any]] = {
    "comparison": ("Which is better?", _comparison),
    "ranking": ("Rank them. 1 is the best, and equal ranks are a tie.", _ranking),
    "rating": ("How good is this?", _rating),
    "correction": ("Find a step that went wrong. What should it have done?", None),
    "demonstration": ("Is this how it should be done?", _demonstration),
    "feature_selection": ("Which features matter here?", _features),
    "feature_preference": ("Choose two or more features, the most important first.", _features),
    "text": ("What do you think of this?", _text),
}
