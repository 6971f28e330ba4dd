"""TD3 (Fujimoto et al., 2018), and DDPG (Lillicrap et al., 2016) as TD3 without its additions."""

from torch import Tensor

from cavvy.contracts import Batch, Context, part, per_member, structural
from cavvy.stacked import Counter, TargetNetwork
from cavvy_plugins.agents.off_policy import ReplayBufferSamples, Update
from cavvy_plugins.agents.q_critics import QActorCritic, QActorCriticSettings


class TD3Settings(QActorCriticSettings):
    network: str = part(
        "network",
        "mlp",
        "The actor's network.",
        settings={"hidden": (400, 300), "activation": "relu"},
    )
    explorer: str | None = part("explorer", "gaussian", "Changes the actions taken in training.")
    policy_delay: int = structural(
        2, "Critic updates for each update of the actor and the targets.", ge=1
    )
    target_policy_noise: float | None = per_member(
        0.2, "Noise on the next action, so that the actor cannot exploit a narrow peak of Q.", ge=0
    )
    target_noise_clip: float = per_member(0.5, "The largest size of that noise.", ge=0)


class DDPGSettings(TD3Settings):
    n_critics: int = structural(1, "Critics. TD3 has two, and trusts the lower.", ge=1)
    policy_delay: int = structural(1, "Critic updates for each of the actor's. TD3 has 2.", ge=1)
    target_policy_noise: float | None = per_member(
        None, "Noise on the next action. TD3 has 0.2.", ge=0
    )


class TD3(QActorCritic):
    """A deterministic actor, twin critics, delayed updates and smoothed targets."""

    Settings = TD3Settings
    settings: TD3Settings

    def __init__(self, context: Context) -> None:
        super().__init__(context, context.spaces.actions.size)
        self.target_actor = TargetNetwork(self.actor)
        self.updates = Counter(self.members)

    def choose(self, output: Tensor, greedy: bool) -> tuple[Tensor, None]:
        return output.tanh(), None

    def noise(self, batch: Batch) -> dict[str, Tensor]:
        if self.settings.target_policy_noise is None:
            return {}
        shape = batch.following.first.shape[1:]
        return {"following": self.spaces.actions.noise(self.members, "smoothing", *shape)}

    def target(self, batch: ReplayBufferSamples) -> Tensor:
        critics = self.target_critics.network
        seen = critics.read(batch.following)[0]
        action = self.target_actor(seen)[0].tanh()
        if self.settings.target_policy_noise is not None:
            noise = self.values.target_policy_noise.unsqueeze(-1) * batch.noise["following"]
            limit = self.values.target_noise_clip.unsqueeze(-1)
            action = (action + noise.clamp(-limit, limit)).clamp(-1, 1)
        return batch.target(critics.heads(seen, action).amin(-1))

    def actor_loss(self, batch: ReplayBufferSamples, action: Tensor, q: Tensor) -> Tensor:
        """`q` is the first critic's value of the actor's `action`, `[member, time, batch]`."""
        return -q

    def count_update(self) -> bool:
        self.updates.value += 1
        return self.updates.value % self.settings.policy_delay == 0

    def gradient_step(self, batches: list[ReplayBufferSamples], due: bool) -> Update:
        metrics, errors = self.update_critics("critic_loss", self.critic_optimizer, batches)
        if due:
            metrics |= self.descend("actor_loss", self.actor_optimizer, self._climb, batches)[0]
            self.target_critics.update(self.values.tau)
            self.target_actor.update(self.values.tau)
        return metrics, errors

    def _climb(self, batch: ReplayBufferSamples) -> tuple[Tensor, Tensor]:
        seen = self.seen(batch.current)
        action = self.actor(seen)[0].tanh()
        q = self.q_for_actor(seen, action, count=1).squeeze(-1)
        return self.actor_loss(batch, action, q), q


class DDPG(TD3):
    """A deterministic actor that climbs one critic."""

    Settings = DDPGSettings
