"""How a league's members are given opponents."""

from collections.abc import Sequence

from cavvy.contracts import Candidate, Matchmaker, Settings, structural


class Latest(Matchmaker):
    """The members as they are now. Play may go round in circles, since nobody meets the past."""

    def weights(self, member: int, pool: Sequence[Candidate]) -> list[float]:
        return [float(own.generation == pool[-1].generation) for own in pool]


class Uniform(Matchmaker):
    """Every snapshot alike, which is fictitious self-play (Heinrich et al., 2015)."""

    def weights(self, member: int, pool: Sequence[Candidate]) -> list[float]:
        return [1.0] * len(pool)


class PrioritizedSettings(Settings):
    power: float = structural(
        1.0, "A snapshot's weight is the chance of losing to it, to this power.", ge=0
    )


class Prioritized(Matchmaker):
    """Mostly those that the member loses to, as in AlphaStar (Vinyals et al., 2019)."""

    Settings = PrioritizedSettings

    def weights(self, member: int, pool: Sequence[Candidate]) -> list[float]:
        return [(1 - own.score) ** self.settings.power for own in pool]
