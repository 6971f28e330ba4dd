"""Atari as Mnih et al. (2015) prepared it, frame for frame as Stable-Baselines3 does."""

from typing import Any, cast

import gymnasium
import numpy as np
from numpy.typing import NDArray

from cavvy import InputError
from cavvy.contracts import NEW_LIFE

_NOOP, _FIRE = 0, 1
Frame = NDArray[np.uint8]


class Atari(gymnasium.Wrapper[Frame, int, Frame, int]):
    """Random idle frames at the start, repeated actions, and small grey pictures.

    An episode is a whole game, and rewards are never clipped. With `terminal_on_life_loss`, FIRE
    is pressed after each lost life, so a policy never learns to. Without `whole_games`, which is
    for training, that also ends the episode, and the reset goes on with the game whatever its seed.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        noop_max: int = 30,
        frame_skip: int = 4,
        screen_size: int = 84,
        terminal_on_life_loss: bool = True,
        action_repeat_probability: float = 0.0,
        whole_games: bool = True,
    ) -> None:
        super().__init__(env)
        try:
            import cv2
        except ImportError as error:
            raise InputError("Atari needs OpenCV: pip install 'cavvy[atari]'") from error
        self._game = cast(Any, env.unwrapped)
        if not hasattr(env.unwrapped, "ale") or (env.observation_space.shape or ())[2:] != (3,):
            raise InputError("The Atari wrapper needs an ale-py game with colour pictures.")
        self._cv2, self._size = cv2, screen_size
        self._noop_max, self._frame_skip = noop_max, max(frame_skip, 1)
        self._counts_lives, self._whole_games = terminal_on_life_loss, whole_games
        self._stickiness = action_repeat_probability
        # Some games wait for FIRE, and a few for the next action as well.
        self._serve = (_FIRE, _FIRE + 1) if "FIRE" in self._game.get_action_meanings() else ()
        self._switched_on: Any = None
        self._lives, self._held, self._goes_on = 0, _NOOP, False
        self.observation_space = gymnasium.spaces.Box(
            0, 255, (screen_size, screen_size, 1), np.uint8
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Frame, dict[str, Any]]:
        if self._goes_on:
            frame, _, terminated, truncated, info = self._repeat(_NOOP)
        if not self._goes_on or terminated or truncated:
            frame, info = self._new_game(seed)
        for action in self._serve:
            frame, _, terminated, truncated, info = self._repeat(action)
            if terminated or truncated:
                frame, info = self._new_game(seed)
        self._lives, self._goes_on = self._game.ale.lives(), False
        return self._shrink(frame), info

    def step(self, action: int) -> tuple[Frame, float, bool, bool, dict[str, Any]]:
        frame, reward, terminated, truncated, info = self._repeat(action)
        # Some games show no lives for a few frames before they are over.
        is_lost = self._counts_lives and 0 < self._game.ale.lives() < self._lives
        if is_lost and self._whole_games:
            for key in (_NOOP, *self._serve):
                if not (terminated or truncated):
                    frame, more, terminated, truncated, info = self._repeat(key)
                    reward += more
            info = info | {NEW_LIFE: True}
        elif is_lost:
            self._goes_on, terminated = not (terminated or truncated), True
        self._lives = self._game.ale.lives()
        return self._shrink(frame), reward, terminated, truncated, info

    def _new_game(self, seed: int | None) -> tuple[Frame, dict[str, Any]]:
        frame, info = self._switch_on(seed)
        idle = self.np_random.integers(1, self._noop_max + 1) if self._noop_max > 0 else 0
        for _ in range(idle):
            frame, _, terminated, truncated, info = self._press(_NOOP)
            if terminated or truncated:
                frame, info = self._switch_on(seed)
        return frame, info

    def _switch_on(self, seed: int | None) -> tuple[Frame, dict[str, Any]]:
        """A seeded reset loads the cartridge again, which takes as long as hundreds of steps.

        Only the emulator's sticky actions need that. Without them, the state just after loading is
        the same for every seed, so it is kept and put back.
        """
        ale, self._held = self._game.ale, _NOOP
        if seed is None or ale.getFloat("repeat_action_probability") > 0:
            return self.env.reset(seed=seed)
        self._game.seed_game(seed)
        if self._switched_on is None:
            if ale.getFrameNumber():  # Otherwise it is as its constructor loaded it.
                self._game.load_game()
            self._switched_on = ale.cloneState(include_rng=True)
        ale.restoreState(self._switched_on)
        return self.env.reset()

    def _repeat(self, action: int) -> tuple[Frame, float, bool, bool, dict[str, Any]]:
        """The brighter of the last two frames, since sprites are often drawn on every other one."""
        frames, total = [], 0.0
        for _ in range(self._frame_skip):
            frame, reward, terminated, truncated, info = self._press(action)
            frames.append(frame)
            total += float(reward)
            if terminated or truncated:
                break
        return np.maximum(frames[-2:][0], frame), total, terminated, truncated, info

    def _press(self, action: int) -> tuple[Frame, Any, bool, bool, dict[str, Any]]:
        if not self._stickiness or self.np_random.random() >= self._stickiness:
            self._held = action
        return self.env.step(self._held)

    def _shrink(self, frame: Frame) -> Frame:
        cv2, side = self._cv2, self._size
        grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
        small: Frame = cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA)
        return small[..., None]


class WholeGames(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Joins the lives that Stable-Baselines3's `EpisodicLifeEnv` makes into episodes."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.env.set_wrapper_attr("was_real_done", True)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        frame, reward, terminated, truncated, info = self.env.step(action)
        if not terminated or truncated or self.env.get_wrapper_attr("was_real_done"):
            return frame, reward, terminated, truncated, info
        ale = cast(Any, self.unwrapped).ale
        played = ale.getEpisodeFrameNumber()
        frame, info = self.env.reset()
        has_begun_again = ale.getEpisodeFrameNumber() < played
        return frame, reward, has_begun_again, False, info | {NEW_LIFE: True}
