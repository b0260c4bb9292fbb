"""The feed's batches as a kernel's arguments, and back again inside the traced step."""

from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gemtheory.data.nested import leaves, map_leaves
from gemtheory.learners.network.feed import Feed, Part
from gemtheory.learners.network.kernel.trace import Argument, Rows
from gemtheory.seeds import Keys


class Arguments(NamedTuple):
    """Of some steps, one after another. The parts of a batch lie one after another too."""

    inputs: Any  # an argument [R, examples, …], or a dict or tuple of them
    shifted_inputs: Any
    targets: Argument
    positions: Tensor
    keys: Tensor  # [R, parts]

    def flat(self) -> list[Argument]:
        return [*_flat(self.inputs), *_flat(self.shifted_inputs), self.targets, self.positions, self.keys]

    def of(self, members: slice) -> "Arguments":
        """The share of some of the networks, if the arguments are tensors."""
        shares: list[Any] = [None if one is None else map_leaves(itemgetter(members), one) for one in self]
        return Arguments(*shares)


class Batches:
    """If batches are only rows of the data, the kernel gathers them, and one call takes any number of steps."""

    def __init__(self, feed: Feed) -> None:
        self.feed, self.are_rows = feed, feed.only_gathers
        columns = [[np.arange(part.start, part.stop, part.step) for part, _ in step] for step in feed.steps]
        sizes = [tuple(map(len, step)) for step in columns]
        self.part_sizes = list(dict.fromkeys(sizes))  # of each kind of step
        self.kinds = np.array([self.part_sizes.index(one) for one in sizes])  # of an epoch's steps
        self.columns = np.concatenate([part for step in columns for part in step])
        self.part_starts = np.array([part[0] for step in columns for part in step])
        self.is_whole_order = np.array_equal(self.columns, np.arange(feed.loader.rows.shape[1]))
        self.examples_before = np.cumsum([0, *map(sum, sizes)])
        self.parts_before = np.cumsum([0, *map(len, sizes)])

    def rows(self, steps: range, members: slice) -> Arguments:
        """For `steps`, which are counted from the start of training."""
        feed, per_epoch = self.feed, len(self.kinds)
        epochs = np.arange(steps.start // per_epoch, (steps.stop - 1) // per_epoch + 1)
        first, last = steps.start % per_epoch, (steps.stop - 1) % per_epoch

        def within_steps(values: np.ndarray, before: np.ndarray) -> Tensor:
            end = (len(epochs) - 1) * before[-1] + before[last + 1]
            return torch.from_numpy(np.ascontiguousarray(values.reshape(len(values), -1)[:, before[first] : end]))

        positions, rows = (
            within_steps(values if self.is_whole_order else values[..., self.columns], self.examples_before)
            for values in feed.shuffled(epochs, members)
        )
        keys = within_steps(feed.model_keys(epochs, self.part_starts, members).view(np.int64), self.parts_before)
        inputs = map_leaves(lambda table: Rows(torch.from_numpy(table), rows), feed.loader.examples.inputs)
        return Arguments(inputs, None, Rows(torch.from_numpy(feed.loader.encoded_targets), rows), positions, keys)

    def prepared(self, epoch: int, first_step: int) -> Iterator[Arguments]:
        """For each of the epoch's remaining steps."""
        for parts in self.feed.epoch(epoch, first_step):
            inputs, shifted, targets, positions, keys, _ = zip(*parts, strict=True)
            yield Arguments(
                map_leaves(_joined, *inputs),
                None if shifted[0] is None else map_leaves(_joined, *shifted),
                _joined(*targets),
                _joined(*positions),
                torch.stack([one.device for one in keys], dim=1),
            )

    def example(self, kind: int) -> Arguments:
        """Of the first step of this kind."""
        step = self.kinds.tolist().index(kind)
        return self.rows(range(step, step + 1), slice(1)) if self.are_rows else next(self.prepared(0, step))


def parts_from(flat: Sequence[Tensor], like: Arguments, sizes: Sequence[int]) -> list[Part]:
    """One network's parts of one step, from tensors in the order of `like.flat()`."""
    parts, start = [], 0
    for number, size in enumerate(sizes):
        given = (tensor[None, start : start + size] for tensor in flat[:-1])
        inputs, shifted = _filled(like.inputs, given), _filled(like.shifted_inputs, given)
        keys = Keys(np.zeros(1, np.uint64), flat[-1][number : number + 1])
        parts.append(Part(inputs, shifted, next(given), next(given), keys, 1 / sum(sizes)))
        start += size
    return parts


def _flat(inputs: Any) -> list[Argument]:
    return [] if inputs is None else leaves(inputs)


def _filled(like: Any, tensors: Iterator[Tensor]) -> Any:
    return None if like is None else map_leaves(lambda _: next(tensors), like)


def _joined(*parts: Tensor) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
