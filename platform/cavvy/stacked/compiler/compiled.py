"""An update as machine code. It is compiled for one member, and called for each in turn.

So one compilation serves any number of members, and each member's work stays in the processor's
cache while it lasts. Settings are tensors that it reads, so they may change.
"""

import contextlib
import functools
import hashlib
import operator
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cavvy.children import Child
from cavvy.errors import describe
from cavvy.stacked.cache import cached, processor
from cavvy.stacked.compiler.guards import Guards
from cavvy.stacked.compiler.tracing import Untraceable, trace
from cavvy.stacked.members import Members
from cavvy.stacked.trees import flatten, unflatten

Run = Callable[[list[Tensor]], Any]
_MOST_SIGNATURES = 8


class Compiler:
    """Compiles the updates of one cohort. After the first that it cannot, all run uncompiled."""

    def __init__(self, announces: bool = True) -> None:
        self._announces = announces
        self.problem: str | None = None
        """Why it has stopped."""
        self.take([], [])

    def take(self, modules: Sequence[nn.Module], values: Sequence[Tensor]) -> None:
        """Serve a new learner, whose state is in these modules and per-member settings."""
        self._roots, self._values = modules, values
        self._programs: dict[Hashable, _Program] = {}
        self._guards = Guards()

    def is_on(self) -> bool:
        if self.problem is None and (name := self._guards.broken()):
            self.problem = f"it reads '{name}', which changes. A tensor changed in place would do"
        return self.problem is None

    def call(self, members: Members, update: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if self.is_on():
            tensors: list[Tensor] = []
            form = flatten((args, kwargs), tensors)
            try:
                program = self._programs.get((update, form)) or self._add(
                    members, update, form, tensors
                )
            except Untraceable as why:
                self.problem = str(why)
            except Exception as error:  # If the update is at fault, it now raises that by itself.
                self.problem = f"it could not be traced for one member: {describe(error)}"
            else:
                return program(tensors)
        return update(*args, **kwargs)

    def _add(
        self, members: Members, update: Callable[..., Any], form: Any, tensors: list[Tensor]
    ) -> "_Program":
        if not members.capturable:
            raise Untraceable("it has an ordinary torch module, which runs member by member")
        if len(self._programs) == _MOST_SIGNATURES:
            raise Untraceable(
                "its arguments keep changing their shapes, or values that are no tensors"
            )
        modules = [module for root in self._roots for module in root.modules()]
        each = [*self._values]
        each += [t for own in modules for t in (*own.parameters(False), *own.buffers(False))]
        state = list({id(t): t for t in each if t.shape[:1] == (len(members),)}.values())
        if any(tensor.shape[:1] != (len(members),) for tensor in tensors):
            raise Untraceable("one of its arguments does not have members first")
        program = _Program(members, state)
        with _as_one_member(members, state), self._guards.watching(modules):
            source = program.trace(update, form, tensors)
        program.run = _load(source, self._announces)
        self._programs[update, form] = program
        return program


class _Program:
    run: Run

    def __init__(self, members: Members, state: list[Tensor]) -> None:
        self._members, self._state, self._count = members, state, len(members)
        self._draws: list[tuple[str, Sequence[int]]] = []
        self._places: list[int] = []

    def trace(self, update: Callable[..., Any], form: Any, tensors: list[Tensor]) -> str:
        """A first call finds out what noise it draws, which the traced one gets as arguments."""
        given = [tensor[:1].clone(memory_format=torch.contiguous_format) for tensor in tensors]
        noise: list[Tensor] = []

        def note(stream: str, shape: Sequence[int]) -> Tensor:
            self._draws.append((stream, shape))
            noise.append(torch.full((1, *shape), 0.5))
            return noise[-1]

        def run(source: Any) -> list[Tensor]:
            args, kwargs = unflatten(form, iter(given))
            results: list[Tensor] = []
            with self._members.drawing_from(source):
                self._form = flatten(update(*args, **kwargs), results)
            return results

        run(note)
        drawn = iter(noise)
        found = trace(lambda: run(lambda *_: next(drawn)), [*given, *noise, *self._state])
        if any(result.shape[:1] != (1,) for result in found.results):
            raise Untraceable("one of its results does not have members first")
        fresh = len(given) + len(noise)
        self._inputs = [number for number in found.used if number < fresh]
        self._state = [self._state[number - fresh] for number in found.used if number >= fresh]
        self._captured = found.captured
        self._results = [((self._count, *own.shape[1:]), own.dtype) for own in found.results]
        return found.source

    def __call__(self, tensors: list[Tensor]) -> Any:
        if self._places != (places := [tensor.data_ptr() for tensor in self._state]):
            self._places = places
            rows = zip(*(tensor.detach().split(1) for tensor in self._state), strict=True)
            self._rows = [[*row, *self._captured] for row in rows] or [self._captured] * self._count
        tensors += [self._members.take(*draw) for draw in self._draws]
        results = [torch.empty(shape, dtype=dtype) for shape, dtype in self._results]
        inputs = [tensors[number] for number in self._inputs]
        # The moments of a dead unit decay into denormal numbers, on which arithmetic is very slow.
        torch.set_flush_denormal(True)
        try:
            if self._count == 1:
                self.run([*map(Tensor.contiguous, inputs), *self._rows[0], *results])
            else:
                first, last = [*map(_by_member, inputs)], [*map(_by_member, results)]
                for row, own in enumerate(self._rows):
                    self.run([*[t[row] for t in first], *own, *[t[row] for t in last]])
        finally:
            torch.set_flush_denormal(False)
        return unflatten(self._form, iter(results))


def _by_member(tensor: Tensor) -> Sequence[Tensor]:
    rows = torch.unsafe_split(tensor, 1)
    return rows if rows[0].is_contiguous() else torch.unsafe_split(tensor.contiguous(), 1)


@contextlib.contextmanager
def _as_one_member(members: Members, state: list[Tensor]) -> Iterator[None]:
    """Let a copy of the first member stand in for all, so that tracing changes none."""
    seeds, whole = members.seeds, [tensor.data for tensor in state]
    members.seeds = seeds[:1]
    try:
        for tensor in state:
            tensor.data = tensor.data[:1].clone()
        yield
    finally:
        members.seeds = seeds
        for tensor, data in zip(state, whole, strict=True):
            tensor.data = data


def find_compiler() -> str | None:
    """The C++ compiler that Inductor would use."""
    return shutil.which(os.environ.get("CXX") or ("clang++" if sys.platform == "darwin" else "g++"))


@functools.cache
def _load(source: str, announces: bool) -> Run:
    ours = [Path(__file__).with_name(name).read_text() for name in ("build.py", "kernels.h")]
    key = repr((source, ours, torch.__version__, processor()))
    name = f"cavvy-update-{hashlib.sha256(key.encode()).hexdigest()[:24]}.bin"
    code = cached(name, functools.partial(_build, source, announces))
    with tempfile.NamedTemporaryFile(suffix=".so") as library:
        library.write(code)
        library.flush()
        run: Run = operator.attrgetter("_aoti.AOTIModelContainerRunnerCpu")(torch._C)(
            library.name, 1
        ).run
    return run


def _build(source: str, announces: bool) -> bytes:
    if find_compiler() is None:
        raise Untraceable("there is no C++ compiler. Install g++")
    if announces:
        print("Compiling the update. Later runs of this shape will start at once.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        given, made, log = (Path(folder, name) for name in ("update.py", "update.so", "log"))
        given.write_text(source)
        variables = {"TORCHINDUCTOR_CACHE_DIR": folder, "PYTHONOPTIMIZE": ""}
        options: dict[str, Any] = {"env": os.environ | variables}
        with log.open("wb") as output:
            options |= {"stdout": output, "stderr": subprocess.STDOUT}
            with Child(f"{__package__}.build", str(given), str(made), **options) as child:
                child.wait()
        if not made.exists():
            last = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise Untraceable(f"the compiler failed: {last}")
        return made.read_bytes()
