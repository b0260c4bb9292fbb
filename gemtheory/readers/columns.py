"""Which of a file's columns is which."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher

from gemtheory.errors import InputError, unknown

_TRAIN, _TEST, _VALIDATION = "train(ing)?", "test(ing)?", "(val|valid|validation|eval|dev)"
_ACCURACY = "(accuracy|acc|acc1|top1|top1acc(uracy)?|(sparse)?categoricalaccuracy|binaryaccuracy)"
_SCORES = ("score", "r2", "balancedaccuracy", "f1(macro|micro|weighted)?", "rocauc")  # scikit-learn's


def _spellings(sample: str, measure: str) -> list[str]:
    """Lightning logs a value for each epoch and for each step; the first is the better."""
    return [f"{sample}{measure}epoch", f"(avg|mean|epoch)?{sample}{measure}|{measure}{sample}"]


# Each role's names, as `simplified` gives them, best first.
NAMES = {
    "train_loss": [
        "evaltrainloss",  # Hugging Face's, for an evaluation set named "train"
        "trainlossepoch",
        "trainloss",
        *_spellings(_TRAIN, "loss"),
        "trainneg.+",
        "trainlossstep",
    ],
    "test_loss": ["testloss", *_spellings(_TEST, "loss"), "evaltestloss", "testneg.+"],
    "train_accuracy": ["trainaccuracy", *_spellings(_TRAIN, _ACCURACY), f"train{_ACCURACY}step"],
    "test_accuracy": ["testaccuracy", *_spellings(_TEST, _ACCURACY), f"evaltest{_ACCURACY}"],
    "validation_loss": _spellings(_VALIDATION, "loss"),
    "validation_accuracy": _spellings(_VALIDATION, _ACCURACY),
    "train_score": ["meantrainscore", *(f"train{score}" for score in _SCORES)],
    "test_score": ["meantestscore", *(f"test{score}" for score in _SCORES)],
    "test_losses": ["testlosses"],
    "auc": ["test(roc)?auc", "(roc)?auc"],
    "seconds": ["seconds"],
    "objective": ["objective"],
    "method": ["method", "algorithm", "arm", "model", "modelname", "estimator"],
    "draw": ["draw"],
    "seed": ["seed"],
    "order": ["order"],
    "hypothesis": ["hypothesis"],
    "fold": ["fold", "(cv|k)fold|fold(id|idx|index)"],
    "repeat": ["repeat", "repetition"],
    "run": ["runid", "runuuid", "run", "runname", "trial(id)?", "name", "experiment"],
    "status": ["state", "status"],
    "epoch": ["epoch", "trainepoch", "currentepoch|epoch(id|idx|index|no|num|number)|ep"],
    "step": ["(trainer|train)?globalstep", "step", "iter(ation)?"],
}
# Keras and Hugging Face put no word before the training loss. Only a history is read so.
BARE_NAMES = {"train_loss": ["lossepoch", "loss", "lossstep"], "train_accuracy": [f"{_ACCURACY}(epoch)?"]}
LOSSES = ("train_loss", "test_loss", "validation_loss")
ACCURACIES = ("train_accuracy", "test_accuracy", "validation_accuracy")
MEASURES = (*LOSSES, *ACCURACIES, "train_score", "test_score")
IDENTITY = ("objective", "draw", "seed", "order", "fold", "repeat")
CLOCK = ("epoch", "step")
_FIRST_MATCH_SERVES = ("method", "run", "status", *CLOCK)  # trackers write several, such as `step` and `_step`
_ANY_NAME = re.compile("|".join(["key|value|loss", *(name for names in NAMES.values() for name in names)]))


def simplified(name: str) -> str:
    """ "Train Loss", "train/loss", "trainLoss" and a tracker's "metrics.train_loss" are one name."""
    return re.sub(r"[\W_]+", "", re.sub(r"^\s*(metrics|params|summary|config)[./]", "", name.casefold()))


class Columns:
    """Finds roles in a header. `chosen` maps roles to the user's names; "-NAME" negates, and "" says there is none."""

    def __init__(self, chosen: Mapping[str, str] | None) -> None:
        self.chosen = dict(chosen or {})
        for role, name in self.chosen.items():
            if role not in NAMES:
                raise unknown("column role", role, NAMES)
            if not isinstance(name, str):
                raise InputError(f"columns maps each role to a column's name, but {role} is {name!r}")

    def count_known(self, header: Sequence[str]) -> int:
        chosen = {simplified(name) for name in self.chosen.values() if name}
        return sum(name in chosen or bool(_ANY_NAME.fullmatch(name)) for name in set(map(simplified, header)))

    def candidates(self, role: str, header: Sequence[str], bare: bool = False) -> list[int]:
        """The positions of the columns with the best name for `role`. `bare` allows the `BARE_NAMES`."""
        names = [simplified(name) for name in header]
        if role in self.chosen:
            wanted = self.chosen[role]
            exact = [index for index, name in enumerate(header) if name == wanted]
            return (
                (exact or [index for index, name in enumerate(names) if name == simplified(wanted)]) if wanted else []
            )
        taken = {simplified(name) for name in self.chosen.values()}
        for pattern in NAMES[role] + (BARE_NAMES.get(role, []) if bare else []):
            matches = [index for index, name in enumerate(names) if re.fullmatch(pattern, name) and name not in taken]
            if matches:
                return matches
        return []

    def positions(self, roles: Iterable[str], header: Sequence[str], bare: bool = False) -> dict[str, int]:
        """The position of each of `roles` that the header has."""
        found = {}
        for role in roles:
            matches = self.candidates(role, header, bare)
            if len(matches) > 1 and role not in _FIRST_MATCH_SERVES:
                rivals = " and ".join(repr(header[index]) for index in matches)
                raise InputError(f"the columns {rivals} could both be {role}; rename one, or use --column {role}=NAME")
            if matches:
                found[role] = matches[0]
        return found

    def missing(self, role: str, header: Sequence[str]) -> InputError:
        """An error for a role that has no column, which offers the likeliest one."""
        wanted = self.chosen.get(role) or role
        others = LOSSES[1:] if role == "train_loss" else LOSSES[:1]
        free = [name for name in header if not any(self.candidates(loss, [name], bare=True) for loss in others)]
        likeness = {name: _likeness(simplified(wanted), simplified(name)) for name in free}
        offer = max(likeness, key=likeness.__getitem__) if max(likeness.values(), default=0) > 0.6 else "NAME"
        shown = ", ".join(map(repr, header[:20])) + (", …" if len(header) > 20 else "")
        return InputError(
            f"there is no column {wanted!r} among {shown}; name the one to use with --column {role}={offer}"
        )


def _likeness(wanted: str, name: str) -> float:
    """Above 0.6 for a misspelling, or for another column of the same measure."""
    same_measure = any(word in wanted and word in name for word in ("loss", "acc"))
    held_out = wanted.startswith("test") and re.search(_VALIDATION, name) is not None
    return SequenceMatcher(None, wanted, name).ratio() + 0.6 * same_measure + 0.3 * held_out
