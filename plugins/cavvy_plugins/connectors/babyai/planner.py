"""Minigrid's bot, made to survive actions that it did not choose.

Left alone it raises when a box is opened or its hands are not as it planned, can plan for ever,
and can think that it has finished when the level does not.
"""

import copy
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from minigrid.core.actions import Actions
from minigrid.core.world_object import Door, Key
from minigrid.envs.babyai.core.verifier import (
    AfterInstr,
    GoToInstr,
    OpenInstr,
    PutNextInstr,
    SeqInstr,
)
from minigrid.utils.baby_ai_bot import BabyAIBot, DropSubgoal, GoNextToSubgoal, OpenSubgoal, Subgoal

_MOST_SUBGOALS_IN_A_STEP = 64
_MOST_VISITS = 4


class Planner:
    """Advice for one episode. It follows the bot's own plan for as long as that works."""

    def __init__(self, level: Any) -> None:
        self._level = level
        self._bot: Any = BabyAIBot(level)
        self._bot.stack = _Plan(self._bot.stack)
        self._advice: int | None = None
        self._held = level.carrying
        self._visits: Counter[tuple[Any, ...]] = Counter()

    def advise(self, taken: int | None) -> int:
        """What to do after the action `taken`. It is `done` where the bot knows no way on."""
        has_meddled = taken != self._advice and self._held is not self._level.carrying
        self._held = self._level.carrying
        advice = None if has_meddled or self._is_circling(taken) else self._replan(taken)
        if advice is None or advice == Actions.done:
            advice = self._start_again()
        self._advice = int(Actions.done if advice is None else advice)
        return self._advice

    def _is_circling(self, taken: int | None) -> bool:
        """Whether following the advice keeps leading back to the same place and plan."""
        if taken != self._advice:
            self._visits.clear()
        level = self._level
        held = level.carrying and level.carrying.encode()
        place = (*level.agent_pos, level.agent_dir, held, len(self._bot.stack))
        self._visits[place] += 1
        return self._visits[place] > _MOST_VISITS

    def _replan(self, taken: int | None, plan: Callable[[], None] | None = None) -> Any:
        """The bot's advice, from a new plan if `plan` makes one. None if it fails."""
        try:
            if plan is not None:
                self._bot.stack = _Plan()
                plan()
                self._bot.stack.append(_Begin(self._bot))
            self._bot.stack.room = _MOST_SUBGOALS_IN_A_STEP
            return self._bot.replan(taken)
        except Exception:  # It gives up by assertion, or by tripping over a None.
            self._bot.stack.clear()
            return None
        finally:
            self._bot.stack.room = math.inf

    def _start_again(self) -> Any:
        """Plan the next clause from the level as it stands."""
        self._visits.clear()
        self._forget_closed_rooms()
        detours = (self._plan_with_empty_hands, self._plan_unlocking, self._plan_unboxing)
        for plan in (self._plan_clause, *detours):
            if (advice := self._replan(None, plan)) is not None:
                return advice
        return None

    def _forget_closed_rooms(self) -> None:
        """The bot opens doors only to explore, so it cannot reach what it knows is behind one."""
        bot, start = self._bot, (*self._level.agent_pos, *self._level.dir_vec)
        *_, reached = bot._breadth_first_search([start], lambda *_: False, ignore_blockers=True)
        for place in zip(*bot.vis_mask.nonzero(), strict=True):
            bot.vis_mask[place] = place in reached

    def _plan_clause(self) -> None:
        bot, held, clause = self._bot, self._level.carrying, _next_clause(self._level.instrs)
        bot._process_instr(_located(clause, self._level.grid))
        if isinstance(clause, PutNextInstr) and held in clause.desc_move.obj_set:
            del bot.stack[-2:]  # No need to fetch it.
        elif isinstance(clause, OpenInstr):
            if not any(_unlocks(held, door) for door in clause.desc.obj_set):
                self._plan_drop()
        elif not isinstance(clause, GoToInstr):
            self._plan_drop()

    def _plan_with_empty_hands(self) -> None:
        self._bot._process_instr(_located(_next_clause(self._level.instrs), self._level.grid))
        self._plan_drop()

    def _plan_unlocking(self) -> None:
        """Open a door whose key is known. The bot insists on the nearest, wherever its key is."""
        bot, grid, held = self._bot, self._level.grid, self._level.carrying
        seen = [grid.get(*place) for place in zip(*bot.vis_mask.nonzero(), strict=True)]
        door = next(door for door in seen for key in (held, *seen) if _unlocks(key, door))
        bot.stack += [OpenSubgoal(bot), GoNextToSubgoal(bot, door, reason="Open")]
        if not _unlocks(held, door):
            self._plan_drop()

    def _plan_unboxing(self) -> None:
        box = next(cell for cell in self._level.grid.grid if cell and cell.contains)
        self._bot.stack += [_Toggle(self._bot), GoNextToSubgoal(self._bot, tuple(box.cur_pos))]

    def _plan_drop(self) -> None:
        if self._level.carrying is not None:
            place = self._bot._find_drop_pos()
            self._bot.stack += [DropSubgoal(self._bot), GoNextToSubgoal(self._bot, place)]


class _Plan(list[Any]):
    """A stack of subgoals. Planning can go on for ever only by adding to it for ever."""

    room = math.inf

    def append(self, subgoal: Any) -> None:
        self.room -= 1
        if self.room < 0:
            raise RecursionError("The bot's plan does not lead to an action.")
        super().append(subgoal)


class _Begin(Subgoal):  # type: ignore[misc]
    """Tops a new plan, whose first subgoal would otherwise take itself for done."""

    def replan_after_action(self, action_taken: Any) -> None:
        self.bot.stack.pop()


class _Toggle(Subgoal):  # type: ignore[misc]
    def replan_before_action(self) -> Any:
        assert self.fwd_cell is not None
        assert self.fwd_cell.type == "box"
        return Actions.toggle


def _next_clause(instruction: Any) -> Any:
    """The first clause of a mission that the level has yet to see carried out."""
    while isinstance(instruction, SeqInstr):
        joined: Any = instruction
        halves = [(joined.instr_a, joined.a_done), (joined.instr_b, joined.b_done)]
        (first, status), (second, _) = halves[::-1] if isinstance(joined, AfterInstr) else halves
        instruction = second if status == "success" else first
    return instruction


def _located(clause: Any, grid: Any) -> Any:
    """A copy that names only objects still on the grid. The level forgets none till a drop."""
    if isinstance(clause, GoToInstr):
        return clause  # It is enough to go to where the object was.
    clause = copy.copy(clause)
    for name in vars(clause).keys() & {"desc", "desc_move", "desc_fixed"}:
        desc = copy.copy(getattr(clause, name))
        places = [place for place, cell in enumerate(grid.grid) if cell in desc.obj_set]
        desc.obj_set = [grid.grid[place] for place in places]
        desc.obj_poss = [(place % grid.width, place // grid.width) for place in places]
        setattr(clause, name, desc)
    return clause


def _unlocks(key: Any, door: Any) -> bool:
    is_locked = isinstance(door, Door) and door.is_locked
    return is_locked and isinstance(key, Key) and bool(key.color == door.color)
