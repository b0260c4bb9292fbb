"""The processes that `torchrun` started to train one network together. Without it there is one."""

import os
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


class Ranks:
    def __init__(self, group: Any = None) -> None:
        self.host_group = group  # on gloo, so that agreeing on something never waits for a GPU
        self.rank, self.size = (dist.get_rank(), dist.get_world_size()) if group else (0, 1)

    def sum(self, values: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def copy_first(self, values: Tensor) -> None:
        if self.size > 1:
            dist.broadcast(values, 0)

    def from_first(self, value: T) -> T:
        """The first rank's `value`, on every rank."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, 0, group=self.host_group)
        return box[0]


ALONE = Ranks()


@cache
def launched_ranks(device_type: str) -> Ranks:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        return ALONE
    if device_type == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    if not dist.is_initialized():
        dist.init_process_group("nccl" if device_type == "cuda" else "gloo")
    return Ranks(dist.new_group(backend="gloo"))
