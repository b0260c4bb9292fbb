"""One network's training step and its evaluation, traced from the user's own module."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from gemtheory.data.loading import Loader
from gemtheory.data.nested import leaves, map_leaves
from gemtheory.errors import first_line
from gemtheory.learners.network.kernel.batches import Arguments, Batches, parts_from
from gemtheory.learners.network.kernel.check import check
from gemtheory.learners.network.kernel.expressions import Unsupported
from gemtheory.learners.network.kernel.optimizer import TRIAL_RATES, TracedOptimizer
from gemtheory.learners.network.kernel.program import Program
from gemtheory.learners.network.kernel.trace import Argument, Rows, State, Trace
from gemtheory.learners.network.member_ops import DROPOUTS, MemberOps
from gemtheory.learners.network.population import Population, evaluating, logits_of, state_of
from gemtheory.learners.network.step import Goal
from gemtheory.seeds import Keys

EVALUATION_BATCH = 64


class KernelFailed(Exception):
    """A kernel could not be made, or its results were not torch's."""


class TracedNetwork:
    """Tracing raises `Unsupported` for what a kernel cannot do. Compiling waits until a program is asked for.

    A network's state is its module's tensors, then the optimiser's moments, then the class weights if there are any.
    """

    def __init__(self, module: nn.Module, goal: Goal, batches: Batches) -> None:
        self.module, self.goal, self.optimizer = module, goal, TracedOptimizer(goal.recipe, module)
        self.names = list(state_of(module))
        class_weights = [] if goal.class_weights is None else [goal.class_weights]
        self.state = State([*state_of(module).values(), *self.optimizer.moments.values(), *class_weights])
        loader = batches.feed.loader
        # A loader of one example, as this outlives the group whose data the other holds.
        sample = loader.samples[0]
        self._loader = None
        if batches.are_rows:
            one = sample._replace(examples=sample.examples.take(sample.rows[:1]), rows=sample.rows[:1] * 0)
            self._loader = Loader([one], loader.form, loader.encode, loader.device)
        self._steps = []
        for kind, sizes in enumerate(batches.part_sizes):
            example = batches.example(kind)
            arguments = [*map(_of_first_network, example.flat()), torch.tensor(0.5)]
            arguments.append(torch.tensor(TRIAL_RATES, dtype=goal.task.dtype))
            like = example._replace(inputs=map_leaves(id, example.inputs), targets=example.keys)
            self._steps.append(Trace(partial(self._step, like, sizes), self.state, arguments))
        inputs = loader.measured_inputs(loader.rows[:1, :8])
        self.input_shapes = map_leaves(lambda table: table.shape[2:], inputs)
        tables = [Rows(table[0], torch.arange(EVALUATION_BATCH) % table.shape[1]) for table in leaves(inputs)]
        self._evaluation = Trace(partial(self._evaluate, inputs), self.state, tables)
        with evaluating(module), torch.no_grad():
            _require_examples_apart(module, map_leaves(lambda table: table[0], inputs))

    @cached_property
    def training(self) -> Program:
        """Its arguments are `Arguments.flat()`, the share of the epochs that are complete, and the rates."""
        return _checked(lambda: Program(self.state, self._steps))

    @cached_property
    def evaluation(self) -> Program:
        """Its arguments are rows of each of the model's inputs."""
        return _checked(lambda: Program(self.state, [self._evaluation], beside=self.training))

    def _step(self, like: Arguments, sizes: tuple[int, ...], _: list[Tensor], batch: list[Tensor]) -> list[Tensor]:
        *flat, progress, rates = batch
        parts = parts_from(flat, like, sizes)
        if self._loader:
            parts = [part._replace(inputs=self._loader.model_inputs(part.inputs)) for part in parts]
        weights = list(self.optimizer.weights.values())
        with torch.enable_grad():
            first, *others = (total() for total in self.goal.totals(_Alone(self.module), parts, progress))
            gradients = torch.autograd.grad([sum(others, first)], weights, allow_unused=True)
        self.optimizer.step(gradients, rates)
        return []

    def _evaluate(self, like: Any, _: list[Tensor], batch: list[Tensor]) -> list[Tensor]:
        given = iter(batch)
        with evaluating(self.module), torch.no_grad():
            return [logits_of(self.module, map_leaves(lambda _: next(given), like))]


class _Alone(Population):
    """The module as a population of one, whose dropout has the masks that it would have in a stack."""

    size, device = 1, torch.device("cpu")

    def __init__(self, module: nn.Module) -> None:
        self.module = module

    @property
    def state(self) -> dict[str, Tensor]:
        return {name: value.detach()[None] for name, value in state_of(self.module).items()}

    def __call__(self, inputs: Any, keys: Keys | None = None) -> Tensor:
        assert keys is not None
        with _KeyedDropout(keys.device[0]):
            return logits_of(self.module, map_leaves(lambda part: part[0].clone(), inputs))[None]


class _KeyedDropout(MemberOps):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in DROPOUTS:
            return super().__torch_function__(func, types, args, kwargs)
        return func(*args, **(kwargs or {}))


def _of_first_network(argument: Argument) -> Argument:
    if isinstance(argument, Rows):
        return Rows(argument.table[argument.rows[0]], torch.arange(argument.rows.shape[1]))
    return argument[0].clone()


def _require_examples_apart(module: nn.Module, inputs: Any) -> None:
    """A kernel measures in batches of its own size, which must not matter."""
    whole = logits_of(module, map_leaves(torch.clone, inputs))
    count = max(len(whole) // 2, min(len(whole), 2))
    some = logits_of(module, map_leaves(lambda part: part[:count].clone(), inputs))
    if (whole[:count] - some).norm() > 1e-4 * whole.norm():
        raise Unsupported("outputs that depend on the rest of the batch in evaluation mode")


def _checked(compile_: Callable[[], Program]) -> Program:
    try:
        program = compile_()
        check(program)
    except MemoryError:
        raise
    except Exception as error:  # the plain back end gives the same runs, only later
        raise KernelFailed(first_line(error)) from error
    return program
