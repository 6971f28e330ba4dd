"""The sessions that browsers have open, and the route that plays them.

A move is one request of its own. Running the page's script for it would be slower, and Streamlit
merges the events that arrive during a run.
"""

import base64
import io
import secrets
import threading
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from PIL import Image
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from cavvy import CavvyError, InputError
from cavvy_dashboards import access, controls, shell

if TYPE_CHECKING:
    from cavvy.feedback import Session

PATH = "/app/play"
_MOST_ENDED = 16
_LARGEST_REQUEST = 2**20


@dataclass
class Seat:
    """A session, and who may play it. Its `token` is all that a browser knows of it."""

    session: "Session"
    user: str | None
    token: str = field(default_factory=lambda: secrets.token_hex(16))
    turn: int = 0
    """Counts moves. One that names another turn was sent twice, or from a second tab."""
    lock: threading.Lock = field(default_factory=threading.Lock)

    def answer(self, call: Any, turn: Any, action: Any) -> dict[str, Any]:
        with self.lock:
            problem = None
            try:
                if call != "look":
                    self._move(call, turn, action)
            except CavvyError as error:
                problem = None if str(error) == self.session.ending else str(error)
            return self._view() | {"problem": problem}

    def _move(self, call: Any, turn: Any, action: Any) -> None:
        if turn != self.turn:
            raise InputError("That move came too late, and was not played. Is another tab open?")
        if call == "step":
            self.session.step(action)
        elif call == "keep":
            self.session.keep()
            self.session.reset()
        elif call == "discard":
            self.session.reset()
        else:
            raise InputError("There is no such move.")
        self.turn += 1

    def _view(self) -> dict[str, Any]:
        session, now = self.session, self.session.now
        is_drawn = now.frame is not None
        pixels = now.frame if is_drawn else controls.picture(session.spaces, now.observation)
        return {
            "turn": self.turn,
            "ending": None if session.is_alive() else session.ending,
            "picture": None if pixels is None else _as_png(pixels),
            "text": "" if is_drawn else controls.observation_text(session.spaces, now.observation),
            "mission": now.mission,
            "mask": None if now.mask is None else now.mask.tolist(),
            "episode": session.episodes,
            "steps": session.steps,
            "reward": now.reward,
            "return": session.total_reward,
            "kept": len(session.kept),
            "done": now.done,
            "terminated": now.terminated,
            "canKeep": session.can_keep,
        }


_seats: dict[str, Seat] = {}


def seat(session: "Session", user: str | None) -> Seat:
    """Ended sessions stay for a while, since their last episode can still be kept."""
    ended = [own.token for own in list(_seats.values()) if own.session.ending]
    for token in ended[:-_MOST_ENDED]:
        _seats.pop(token, None)
    taken = Seat(session, user)
    _seats[taken.token] = taken
    return taken


def seats_of(user: str | None) -> dict[str, Seat]:
    return {own.token: own for own in list(_seats.values()) if own.user == user}


def leave(token: str) -> None:
    if left := _seats.pop(token, None):
        left.session.close()


async def _play(request: Request) -> Response:
    try:
        if int(request.headers["content-length"]) > _LARGEST_REQUEST:
            raise ValueError
        given = await request.json()
        found = _seats[given["session"]]
    except (ValueError, KeyError, TypeError):
        return PlainTextResponse("This session is not open any more.", 404)
    user = access.name_of(request.cookies.get(access.COOKIE))
    if user != found.user and access.Login.current().is_required:
        return PlainTextResponse("This session is somebody else's.", 403)
    move = given.get("call"), given.get("turn"), given.get("action")
    return JSONResponse(await run_in_threadpool(found.answer, *move))


def _as_png(pixels: Any) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "png", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


ROUTES = shell.routes(PATH, _play)
