"""What a run says, in words, of the feedback that its reward was learned from."""

from collections.abc import Mapping
from typing import Any


def summary(name: str, outcome: Mapping[str, Any]) -> list[str]:
    lines = []
    if learned := outcome.get("feedback"):
        people = learned["answers"] - learned["scripted"]
        counts = {"scripted": learned["scripted"], "by people": people}
        parts = [f"{count:,} {who}" for who, count in counts.items() if count]
        lines.append(f"answers learned from: {' and '.join(parts) or 'none'}")
        if "run" in learned:
            return [f"reward of run:{learned['run']}", *lines]
        if learned["accuracy"] is None:
            lines.append("reward accuracy: too few answers to hold any episodes out")
        else:
            lines.append(
                f"reward accuracy: {learned['accuracy']:.1%} of {learned['held_out']:,} "
                "preferences on held-out episodes"
            )
    if waiting := outcome.get("waiting"):
        lines.append(
            f"Round {waiting['round']} of {waiting['rounds']} has {waiting['asked']:,} queries, "
            f"and needs {waiting['needed']:,} answered. Answer them in: cavvy dashboard"
        )
    elif learned:
        lines.append(f"Train on this reward with: --reward-from run:{name}")
    return lines
