"""Methods, seeds and folds, as the paths or names of runs state them."""

import re
from collections import Counter
from collections.abc import Sequence

_STATED = {
    "seed": r"(?:seed|random_?state|(?<![^\W_])s(?=\d+(?![^\W_])))",
    "fold": "fold",
    "repeat": "repeat",
    "draw": "draw",
}
_COUNTER = r"(?<![^\W_])(version|run|trial|rep|part|job|task|checkpoint)[-_= ]?\d+(?![^\W_])"
_TIMESTAMP = r"(?<!\d)20\d\d-?\d\d-?\d\d([-_T/ ]\d\d[-:.]?\d\d([-:.]?\d\d)?)?(?!\d)"
_LAST_NUMBER = r"(?<![\d.])\d+$"


def labels_in(names: Sequence[str]) -> dict[str, list[str]]:
    """The labels that all of `names` state, such as objective "erm" and seed "3" in logs/erm/seed3/metrics.

    What remains of the names is their objective only if it sorts them into groups: a name of its own for each run
    says nothing about which belong together.
    """
    found = {}
    names = _without_shared_start(names)
    for role, word in _STATED.items():
        pattern = re.compile(rf"{word}[-_= ]?(\d+)", re.IGNORECASE)
        numbers = [pattern.findall(name) for name in names]
        if all(numbers):
            found[role] = [str(int(stated[-1])) for stated in numbers]
        names = [pattern.sub("", name) for name in names]
    rests = _distinctive([re.sub(f"{_TIMESTAMP}|{_COUNTER}", "", name, flags=re.IGNORECASE) for name in names])
    if _mostly_repeat(list(zip(*found.values(), strict=True))):
        choices = [rests]
    else:
        folders = [rest.rpartition("/")[0] for rest in rests]
        choices = [rests, _without_counters(rests), folders, _without_counters(folders)]
        choices = [choice for choice in choices if _mostly_repeat(choice)]
    if choices and len(set(choices[0])) > 1:
        found["objective"] = [name or "other" for name in _distinctive(choices[0])]
    return found


def natural_order(name: str) -> list[str]:
    """A sort key by which version_2 comes before version_10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _without_shared_start(names: Sequence[str]) -> list[str]:
    """The folders above all of the runs say nothing about any of them."""
    parts = [name.split("/") for name in names]
    shared = 0
    while all(len(one) > shared + 1 and one[shared] == parts[0][shared] for one in parts):
        shared += 1
    return ["/".join(one[shared:]) for one in parts]


def _distinctive(names: Sequence[str]) -> list[str]:
    """Without the folders that all names have, and the words with which all begin or end."""
    parts = [[re.sub(r"([-_, ])[-_, ]+", r"\1", part).strip("-_,. ") for part in name.split("/")] for name in names]
    shared = set.intersection(*map(set, parts)) | {""}
    names = ["/".join(part for part in one if part not in shared) for one in parts]
    for affix in (r"^[^\W\d_]+[-_ ](?=[^\W\d_])", r"(?<=.)[-_ ][^\W\d_]+$"):
        while len({match and match[0] for match in (re.search(affix, name) for name in names)} - {None}) == 1:
            if not all(re.search(affix, name) for name in names):
                break
            names = [re.sub(affix, "", name) for name in names]
    return names


def _without_counters(names: Sequence[str]) -> list[str]:
    """erm_1 and erm1 lose their numbers beside gem1, but resnet18 keeps its own beside vgg11."""
    numbers = [match[0] for name in names if (match := re.search(_LAST_NUMBER, name))]
    pattern = _LAST_NUMBER if _mostly_repeat(numbers) else r"(?<![^\W_])" + _LAST_NUMBER
    return [re.sub(pattern, "", name).rstrip("-_/ ") for name in names]


def _mostly_repeat(values: Sequence[object]) -> bool:
    return sum(count for count in Counter(values).values() if count > 1) > len(values) / 2
