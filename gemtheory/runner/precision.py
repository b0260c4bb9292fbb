"""Whether torch may round the factors of float32 products, as TF32 does. It is a setting of the whole process."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch

_BACKENDS: Any = torch.backends
# torch's newer switches.
PRODUCTS = {"cuda": _BACKENDS.cuda.matmul, "cpu": _BACKENDS.mkldnn.matmul}
CONVOLUTIONS = {"cuda": _BACKENDS.cudnn.conv, "cpu": _BACKENDS.mkldnn.conv}
RECURRENCES = {"cuda": _BACKENDS.cudnn.rnn, "cpu": _BACKENDS.mkldnn.rnn}
SWITCHES = {"products": PRODUCTS, "convolutions": CONVOLUTIONS, "recurrent layers": RECURRENCES}
EXACT = ("none", "ieee")


@dataclass(frozen=True)
class Precision:
    """The settings, by the kind of device and then in the order of SWITCHES."""

    settings: dict[str, tuple[str, ...]]

    @classmethod
    def now(cls) -> "Precision":
        return cls({kind: tuple(one[kind].fp32_precision for one in SWITCHES.values()) for kind in PRODUCTS})

    def described(self, device: torch.device) -> str | None:
        """What may be rounded on `device`, if anything."""
        pairs = zip(SWITCHES, self.settings[device.type], strict=True)
        return " and ".join(f"{setting} in {name}" for name, setting in pairs if setting not in EXACT) or None

    @contextmanager
    def applied(self) -> Iterator[None]:
        before = Precision.now()
        if before == self:
            yield
            return
        self._set()
        try:
            yield
        finally:
            before._set()

    def _set(self) -> None:
        # torch refuses to compute while its older switches contradict the newer.
        products, convolutions, _ = self.settings["cuda"]
        older = "medium" if self.settings["cpu"][0] == "bf16" else "high"
        torch.set_float32_matmul_precision("highest" if products in EXACT else older)
        torch.backends.cudnn.allow_tf32 = convolutions not in EXACT
        for kind, settings in self.settings.items():
            for switches, setting in zip(SWITCHES.values(), settings, strict=True):
                switches[kind].fp32_precision = setting


def without_tf32(device: torch.device) -> AbstractContextManager[None]:
    """A card computes in full float32 in this block."""
    if device.type != "cuda":
        return nullcontext()
    now = Precision.now()
    return replace(now, settings=now.settings | {"cuda": ("ieee",) * len(SWITCHES)}).applied()
