"""The stages of an experiment as they were written, expanded into one stage for each cell."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from cavvy.errors import InputError, suggest
from cavvy.experiments.matrix import Cell, follow, own_cells, require_size
from cavvy.experiments.stage import Stage, anchored_options, make_stage
from cavvy.inputs import spelled
from cavvy.references.objects import strings_in
from cavvy.references.parsing import Reference
from cavvy.specs.catalog import job_names

MOST_IN_ALL = 2048
_STAGE_NAME = re.compile(r"\w[\w-]*")
_TAKE_ALL = ("runs", "datasets")
_TAKE_AGENT = ("preset", "schedule", "start_from")


class Expansion:
    """`cells` has the cells of each written stage. `named` and `stages` go by a cell's name."""

    def __init__(
        self,
        written: dict[str, Any],
        defaults: dict[str, Any],
        overrides: Mapping[str, Any],
        folder: Path,
    ) -> None:
        self._written, self._defaults, self._folder = written, defaults, folder
        self._changes: dict[str, dict[str, Any]] = {}
        for path, value in overrides.items():
            stage, _, key = path.partition(".")
            if not key:
                raise InputError(f"Name the stage too, as in {next(iter(written))}.{path}=VALUE.")
            self._changes.setdefault(stage, {})[key] = value
        self.cells: dict[str, list[Cell]] = {}
        self.stages: dict[str, Stage] = {}
        self.named: dict[str, Cell] = {}
        for cell in (cell for stage in written for cell in self._expand(stage)):
            with self.inside(cell):
                if cell.name in self.named or (cell.place and cell.name in written):
                    raise InputError(f"Two stages would be named '{cell.name}'.", "matrix")
            self.named[cell.name] = cell
        for name, cell in self.named.items():
            with self.inside(cell):
                self.stages[name] = self._finish(cell)
        known = {*written, *self.stages}
        for stage in self._changes.keys() - known:
            raise InputError(f"There is no stage '{stage}'.{suggest(stage, known)}")

    @contextmanager
    def inside(self, cell: Cell) -> Iterator[None]:
        """Turn an error's key into the path at which its value was written."""
        try:
            yield
        except InputError as error:
            key = error.key or ""
            typed = [own for own in (cell.name, cell.stage) if self._was_typed(own, key)]
            parts = [typed[0], key] if typed else [cell.stage, cell.origin(key)]
            if parts[1].startswith("matrix.") and self._was_typed(cell.stage, parts[1]):
                parts[1] = ".".join(parts[1].split(".")[:2])
            message = f"In {cell.name}: {error}" if cell.place else str(error)
            raise InputError(message, ".".join(filter(None, ["stages", *parts]))) from error

    def _was_typed(self, stage: str, key: str) -> bool:
        paths = [own for path in self._changes.get(stage, ()) for own in (path, f"settings.{path}")]
        return any(f"{key}.".startswith(f"{path}.") for path in paths)

    def _expand(self, stage: str) -> list[Cell]:
        if stage not in self.cells:
            self.cells[stage] = [Cell(stage)]  # What a circle of references finds.
            with self.inside(Cell(stage)):
                own = self._own_cells(stage)
            cells: list[Cell] = []
            for cell in own:
                cells += self._followers(cell)
                with self.inside(Cell(stage)):
                    require_size(len(cells))
            self.cells[stage] = cells
            if sum(map(len, self.cells.values())) > MOST_IN_ALL:
                message = f"This stage takes the experiment past {MOST_IN_ALL:,} cells, the most."
                raise InputError(message, f"stages.{stage}")
        return self.cells[stage]

    def _own_cells(self, stage: str) -> list[Cell]:
        own, changes = self._written[stage], self._changes.get(stage, {})
        if not _STAGE_NAME.fullmatch(stage):
            raise InputError(
                f"A stage's name takes letters, digits, - and _, so '{stage}' cannot be one."
            )
        if not isinstance(own, dict) or "job" not in own:
            raise InputError(f"The stage '{stage}' needs a 'job'.{suggest('', job_names())}")
        axes = {path[7:]: value for path, value in changes.items() if path.startswith("matrix.")}
        if "matrix" not in own and not axes:
            return [Cell(stage)]
        matrix = own.get("matrix", {})
        cells = own_cells(stage, matrix | axes if isinstance(matrix, dict) else matrix)
        for axis in cells[0].place.keys() & {*own, *changes}:
            raise InputError(f"The matrix varies '{axis}', so give it as matrix.{axis}.", axis)
        return cells

    def _followers(self, cell: Cell) -> list[Cell]:
        """The cell, once for each cell of the matrices whose runs it takes one at a time."""
        with self.inside(cell):
            needs = self._make(cell).needs
        cells = [cell]
        for need, key in needs.items():
            sources = self._expand(need) if need in self._written else []
            if sources and sources[0].place and key not in _TAKE_ALL:
                with self.inside(cell):
                    cells = [found for own in cells for found in follow(own, sources, key)]
                    require_size(len(cells))
        return cells

    def _make(self, cell: Cell, inherited: dict[str, str] | None = None) -> Stage:
        own = {key: value for key, value in self._written[cell.stage].items() if key != "matrix"}
        layers = []
        for value in cell.values:
            is_typed = f"matrix.{value.axis}" in self._changes.get(cell.stage, ())
            given = {} if value.axis == "variant" else {value.axis: value.text}
            folder = Path.cwd() if is_typed else self._folder
            layers.append(anchored_options(given | value.layer, folder))
        for name in dict.fromkeys([cell.stage, cell.name]):
            changes = self._changes.get(name, {}).items()
            typed = {k: v for k, v in changes if name != cell.stage or not k.startswith("matrix.")}
            layers.append(anchored_options(typed, Path.cwd()))
        own = anchored_options((inherited or {}) | own, self._folder)
        stage = make_stage(cell.name, own, layers, self._defaults)
        for value in cell.values:
            if value.axis != "variant" and value.axis not in stage.kind.spec.model_fields:
                message = f"The job {stage.job} takes no '{value.axis}', so that is no axis of it."
                raise InputError(message, f"matrix.{value.axis}")
        return stage

    def _finish(self, cell: Cell) -> Stage:
        """With its references aimed at cells, and with the name and tags of its run."""
        stage = self._make(cell)
        keys, fields = [stage.needs.get(own) for own in cell.sources], stage.kind.spec.model_fields
        variants = [cell.place["variant"]] if "variant" in cell.place else []
        if keys and "policy" not in keys:
            axes = ["env", "agent"] if set(keys) & set(_TAKE_AGENT) else ["env"]
            given = {
                axis: cell.place[axis] for axis in axes if axis in cell.place and axis in fields
            }
            stage = self._make(cell, given)
            if cell.place.get("agent") not in (None, stage.spec.get("agent"), given.get("agent")):
                variants.insert(0, cell.place["agent"])  # Such as whose demonstrations it imitates.
        aims = {need: spelled(need, self.named) for need in stage.needs if need not in self.cells}
        aims |= {name: own.name for name, own in cell.sources.items()}
        spec = stage.redirected({need: f"stage:{name}" for need, name in aims.items()})
        for key in spec.keys() & _TAKE_ALL:
            listed = spec[key] if isinstance(spec[key], list) else [spec[key]]
            spec[key] = [own for reference in listed for own in self._all_cells(reference)]
        if variants:
            spec["tags"] = [*strings_in(spec.get("tags")), *(f"variant:{own}" for own in variants)]
        if cell.place and spec.get("name") and not self._was_typed(cell.name, "name"):
            spec["name"] = f"{spec['name']}{cell.suffix}"
        return replace(stage, spec=spec)

    def _all_cells(self, reference: Any) -> list[Any]:
        found = Reference.parse(str(reference))
        if found.prefix != "stage" or found.name not in self.cells:
            return [reference]
        return [f"stage:{cell.name}{found.selector}" for cell in self.cells[found.name]]
