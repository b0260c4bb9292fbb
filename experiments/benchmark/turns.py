"""Contenders that stay alive in processes of their own and take turns, so that a machine's drift hits all alike."""

import json
import os
import select
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import psutil


class Entry(NamedTuple):
    module: str
    arguments: Sequence[Any]
    turns: int = 1
    environment: Mapping[str, str] = {}


def serve(work: Callable[[], Any]) -> None:
    """The child's side: one line of JSON for each line that it is sent."""
    for _ in sys.stdin:
        print(json.dumps(work()), flush=True)


def take_turns(entries: Mapping[str, Entry]) -> dict[str, list[dict[str, Any]]]:
    """What each entry answered in each of its turns, with the peak memory of it and its workers in MB."""
    answers: dict[str, list[dict[str, Any]]] = {label: [] for label in entries}
    children = {}
    with ExitStack() as running:
        for turn in range(max(entry.turns for entry in entries.values())):
            for label, entry in entries.items():
                if turn == 0:
                    children[label] = running.enter_context(_started(entry))
                if turn < entry.turns:
                    answers[label].append(_turn(children[label]))
    return answers


def answer_of(entry: Entry) -> dict[str, Any]:
    answer = take_turns({"": entry})[""][0]
    del answer["memory"]
    return answer


def _started(entry: Entry) -> psutil.Popen:
    command = [sys.executable, "-m", f"experiments.benchmark.{entry.module}", *map(str, entry.arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return psutil.Popen(command, **pipes, env={**os.environ, **entry.environment})


def _turn(child: psutil.Popen) -> dict[str, Any]:
    child.stdin.write(b"\n")
    child.stdin.flush()
    peak = 0
    while not select.select([child.stdout], [], [], 0.2)[0]:
        with suppress(psutil.Error):
            peak = max(peak, sum(process.memory_info().rss for process in [child, *child.children()]))
    return json.loads(child.stdout.readline()) | {"memory": peak / 1e6}
