"""The `imitate` job."""

from dataclasses import asdict, replace
from typing import Any

from cavvy.contracts import ImitationMethod, Origin, RewardSource, Tutor
from cavvy.engine.plan import Imitating
from cavvy.errors import InputError, suggest
from cavvy.jobs.imitation.examples import Examples, open_demos
from cavvy.jobs.imitation.iterations import Iterations
from cavvy.jobs.training import learning
from cavvy.references.objects import display_name
from cavvy.references.parsing import is_stage
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import resolve_part, settings_model
from cavvy.runs.planning import require_one_policy
from cavvy.runs.setup import Setup
from cavvy.spaces import Spaces
from cavvy.specs.jobs import METHOD, ImitateSpec
from cavvy.store.artifacts import Artifact
from cavvy.store.models import Run
from cavvy.store.runs import RunWriter


class Imitate(Iterations):
    """Learn from demonstrations or from an expert, and score on the true reward."""

    Spec = ImitateSpec
    _origin: Origin | None = None
    """In a run with no environment, the one that its demonstrations are from."""

    def set_up(self, spec: ImitateSpec, stored: Run | None = None) -> Setup:
        """If the demonstrations' own environment cannot be made here, a method may do without."""
        try:
            return self._set_up(spec, stored)
        except InputError as error:
            if stored or error.key != "env" or not self._can_leave_out_env(spec):
                raise
            offline = spec.model_copy(update={"env": "", "env_args": {}, "wrappers": []})
            setup = self._set_up(offline, None)
            note = f"Going on with no environment, and so with no return. {error}"
            return replace(setup, notes=[note, *setup.notes])

    def _can_leave_out_env(self, spec: ImitateSpec) -> bool:
        if not (spec.env and spec.demos and _is_offline(self.kind)) or is_stage(spec.demos):
            return False
        origin = open_demos(spec).origin
        return origin is not None and display_name(origin.env) == display_name(spec.env)

    def _data_spaces(self, spec: ImitateSpec, stored: Run | None) -> Spaces:
        name = display_name(spec.method)
        if stored:
            return Spaces.from_json(stored.spaces)
        if not _is_offline(self.kind):
            raise InputError(f"{name} plays episodes as it learns, so it needs an 'env'.", "env")
        if not spec.demos or is_stage(spec.demos):
            raise InputError(f"With no 'env', {name} needs 'demos' that exist already.", "env")
        opened = open_demos(spec)
        spaces, self._origin = opened.spaces, opened.origin
        spaces.lacks_bounds = opened.origin is None and not spaces.actions.is_bounded
        return spaces

    def _set_up(self, spec: ImitateSpec, stored: Run | None) -> Setup:
        resumed = stored is not None
        catalog, self._spec, name = Catalog(spec.plugins), spec, display_name(spec.method)
        self.kind = kind = catalog.load("method", spec.method)
        # A name that both have is the method's. A stored spec has its prefix on every one.
        bare = {} if resumed else settings_model(kind).model_fields
        keys = {
            key for key in spec.settings if key.startswith(METHOD) or key.partition(".")[0] in bare
        }
        own = {key.removeprefix(METHOD): spec.settings[key] for key in keys}
        others = {key: value for key, value in spec.settings.items() if key not in keys}
        self.choice = resolve_part(catalog, "method", spec.method, own)
        if kind.needs_expert and not spec.expert:
            raise InputError(
                f"{name} asks an expert as it goes. Give a policy as 'expert'.", "expert"
            )
        if not (spec.demos or spec.expert):
            raise InputError(f"{name} needs 'demos', or an 'expert' to record.", "demos")
        if spec.demos and spec.expert and not kind.needs_expert:
            raise InputError(f"{name} takes 'demos' or an 'expert', but not both.", "expert")
        below = None if spec.preset or resumed else kind.agent_defaults.get(spec.agent)
        data = None if spec.env else self._data_spaces(spec, stored)
        try:
            setup = learning.set_up(spec.model_copy(update={"settings": others}), below, data=data)
        except InputError as error:
            key = (error.key or "").removeprefix("settings.")
            hint = suggest(key, bare) if key in others and "has no setting" in str(error) else ""
            if hint.startswith(" Did you mean") and "Did you mean" not in str(error):
                raise InputError(
                    f"Neither {name} nor its agent has '{key}'.{hint}", error.key
                ) from None
            raise
        require_one_policy(setup.choice, "Imitation")
        spaces = setup.plan.spaces
        # A method's networks may read what the critic sees.
        if reason := self.choice.refusal(spaces.for_critic()) and self.choice.refusal(spaces):
            raise InputError(f"{reason}.", "settings")
        source = setup.choice.parts.get("reward")
        if source and issubclass(kind.part, RewardSource):
            message = f"{name} supplies the reward, so the learner cannot have '{source.name}' too."
            raise InputError(message, "settings.reward")
        return setup

    def check(self, spec: ImitateSpec) -> None:
        self.setup = self.set_up(spec)
        if not (is_stage(spec.demos) or is_stage(spec.expert)):
            self._take(Examples.gather(self._spec, self.setup, self.kind))

    def check_stored(self, spec: ImitateSpec, writer: RunWriter) -> None:
        self.setup, kept = self.set_up(spec, writer.run), writer.run.layout.get("method")
        if kept is None:  # It was stopped before it had its own copy.
            self._take(Examples.gather(self._spec, self.setup, self.kind))
            writer.write(layout=writer.run.layout | self.keep(writer.folder))
        else:
            self._take(Examples.restore(writer.folder, kept))
        if self.setup.spec.steps != spec.steps:
            raise InputError(
                f"The iterations of '{writer.run.name}' come to {self.setup.spec.steps:,} steps, "
                "so it cannot be extended.",
                "steps",
            )

    def makes(self, spec: ImitateSpec) -> set[str]:
        kind = Catalog(spec.plugins).load("method", spec.method)
        optional = {"mixture": "review", "reward": "reusable_reward"}
        return super().makes(spec) | {
            product
            for product, name in optional.items()
            if getattr(kind, name) is not getattr(ImitationMethod, name)
        }

    def stem(self, job: str) -> str:
        return display_name(self._spec.method)

    def first_state(self) -> dict[str, Any]:
        method, score = display_name(self._spec.method), self.examples.expert_return
        return {"outcome": {"method": method, "expert_return": score}}

    def drive(self) -> None:
        if (shown := self.examples.demonstrations) and not self.population.restored:
            episodes, say = len(shown.starts), self.context.reporter.say
            say(f"Learning from {episodes:,} episodes, with {len(shown):,} steps.")
        super().drive()

    def _take(self, examples: Examples) -> None:
        spec, setup, self.examples = self._spec, self.setup, examples
        gamma, plan = setup.choice.flat()["gamma"], setup.plan
        self.method = self.kind(self.choice.settings, plan.spaces, examples.demonstrations, gamma)
        steps = self.method.budget(spec.steps, setup.preset_steps)
        choice = replace(self.choice, settings=self.method.settings)
        imitating = Imitating(spec.method, choice.flat(), examples.demonstrations)
        imitating = replace(imitating, expert_weights=examples.expert_weights)
        if expert := examples.expert:
            imitating = replace(imitating, expert=(expert["agent"], expert["settings"]))
            env = replace(plan.env, wrappers=[*expert["instruments"], *plan.env.wrappers])
            plugins = list(dict.fromkeys(plan.plugins + expert["plugins"]))
            plan = replace(plan, env=env, plugins=plugins)
        written = {"steps": steps, "settings": setup.spec.settings | choice.flat(METHOD)}
        plan = replace(plan, steps=steps, imitating=imitating)
        self.setup = replace(setup, spec=setup.spec.model_copy(update=written), plan=plan)

    def keep(self, folder: Artifact) -> dict[str, Any]:
        """Copy the examples into the run's folder, and return what its layout says of them."""
        critic = "other" if issubclass(self.kind.part, RewardSource) else "untrained"
        layout: dict[str, Any] = {"method": self.examples.keep(folder), "critic": critic}
        if self._origin:
            layout["policy"] = {"agent": self._spec.agent, **asdict(self._origin)}
        return layout


def _is_offline(method: type[ImitationMethod]) -> bool:
    return issubclass(method.part, Tutor) and not (method.part.collects or method.needs_expert)
