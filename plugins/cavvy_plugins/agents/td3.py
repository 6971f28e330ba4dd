"""TD3 (Fujimoto et al., 2018), and DDPG (Lillicrap et al., 2016) as TD3 without its additions."""

from torch import Tensor

from cavvy.contracts import Batch, Context, part, per_member, structural
from cavvy.stacked import Counter, TargetNetwork, graphed
from cavvy_plugins.agents.off_policy import Lesson, Update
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
        self._update = graphed(self.members, self._gradient_step)

    def choose(self, output: Tensor, greedy: bool) -> tuple[Tensor, None]:
        return output.tanh(), None

    def noise(self, batch: Batch) -> tuple[Tensor, ...]:
        if self.settings.target_policy_noise is None:
            return ()
        shape = batch.following.first.shape[1:]
        return (self.spaces.actions.noise(self.members, "smoothing", *shape),)

    def bootstrap(self, lesson: Lesson) -> Tensor:
        critics = self.target_critics.network
        seen = critics.read(lesson.batch.following)[0]
        action = self.target_actor(seen)[0].tanh()
        if lesson.noise:
            noise = self.values.target_policy_noise.unsqueeze(-1) * lesson.noise[0]
            limit = self.values.target_noise_clip.unsqueeze(-1)
            action = (action + noise.clamp(-limit, limit)).clamp(-1, 1)
        return critics.forward(seen, action)

    def actor_loss(self, lesson: Lesson) -> tuple[Tensor, Tensor]:
        """Minus the first critic's mean value of the actor's actions, and those values."""
        seen = self.seen(lesson.batch.current)
        q = self.critics(seen, self.actor(seen)[0].tanh(), count=1)
        return -lesson.mean(q), q

    def update(self, lessons: list[Lesson]) -> Update:
        self.updates.value += 1
        return self._update(lessons, self.updates.value % self.settings.policy_delay == 0)

    def _gradient_step(self, lessons: list[Lesson], with_actor: bool) -> Update:
        critic_loss, errors = self.descend(self.critic_optimizer, self.critic_loss, lessons)
        metrics = {"critic_loss": critic_loss}
        if with_actor:
            metrics["actor_loss"] = self.descend(self.actor_optimizer, self.actor_loss, lessons)[0]
            self.target_critics.update(self.values.tau)
            self.target_actor.update(self.values.tau)
        return errors, metrics


class DDPG(TD3):
    """A deterministic actor that climbs one critic."""

    Settings = DDPGSettings
