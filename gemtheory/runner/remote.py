"""Sending jobs to other processes: they are packed once, with their data and the user's code."""

import io
import marshal
import os
import pickle
import signal
import sys
import threading
import time
import uuid
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from types import CodeType
from typing import Any

import cloudpickle
import numpy as np
import psutil
from joblib.externals.loky import process_executor

from gemtheory.errors import InputError, first_line
from gemtheory.runner import heap, interrupts
from gemtheory.runner.job import Job
from gemtheory.runner.worker import Assignment, Report, Resources, work
from gemtheory.usercode.ownership import sent_by_value

_UNPACKED: dict[str, Mapping[str, Job]] = {}


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # cloudpickle drops code's file names, which the user's traceback needs.
        return (
            (marshal.loads, (marshal.dumps(value),)) if isinstance(value, CodeType) else super().reducer_override(value)
        )


@dataclass(eq=False)
class Parcel:
    keys: set[str]  # of the jobs in it
    name: str
    content: np.ndarray  # bytes. As an array, joblib maps them into local workers
    on_cluster: Any = None  # Dask's handle on them, once they are sent


def pack(jobs: Mapping[str, Job]) -> Parcel:
    """The user's own modules go by value: a worker may lack their files, or hold a version from before an edit."""
    for sending in (sent_by_value, nullcontext):  # what cannot be copied, a worker may be able to import
        try:
            file = io.BytesIO()
            with sending():
                _Pickler(file).dump(dict(jobs))
            return Parcel(set(jobs), uuid.uuid4().hex, np.frombuffer(file.getbuffer(), np.uint8))
        except (TypeError, RuntimeError, pickle.PicklingError) as error:
            problem = first_line(error)
    raise InputError(f"the study cannot be sent to workers ({problem}); run it with jobs=1")


def work_on(assignment: Assignment, resources: Resources, name: str, content: np.ndarray, parent: int | None) -> Report:
    """What a worker process runs. `parent` is the local process that started it."""
    if parent not in (None, os.getpid()):
        _follow(parent)
        _keep_memory()
        resources = replace(resources, own_process=True)
    if name not in _UNPACKED:
        _UNPACKED.clear()
        interrupts.received.clear()  # a signal to an earlier study does not stop this one
        _UNPACKED[name] = pickle.loads(content.data)
    return work(assignment, _UNPACKED[name][assignment.key], resources)


@cache
def _keep_memory() -> None:
    heap.keep_freed_memory()
    # loky takes 300 MB of growth for a leak, and would replace the worker, with all that it has compiled.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize


@cache
def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, checkpoint on SIGTERM, and do not outlive a parent that was killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda number, frame: interrupts.received.append(number))

    def watch() -> None:
        process = psutil.Process(parent) if psutil.pid_exists(parent) else None
        while process and process.is_running() and os.getppid() == first_parent:
            time.sleep(0.2)
        os._exit(1)

    first_parent = os.getppid()
    threading.Thread(target=watch, daemon=True).start()
