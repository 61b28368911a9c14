"""The vocabulary of answer scales: the bundled scales.toml, and a user's file in its format."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import msgspec

_BUNDLED_PATH = Path(__file__).with_name("scales.toml")
_PARENTHESES = re.compile(r"\([^()]*\)")
_ALTERNATIVES = re.compile(r"/(?<!\b[nN]/)| or |,")


class _ScaleDefinition(msgspec.Struct, forbid_unknown_fields=True):
    points: list[str]
    words: list[str] = []


class _VocabularyFile(msgspec.Struct, forbid_unknown_fields=True):
    off_scale: list[str] = []
    scales: dict[str, _ScaleDefinition] = {}


@dataclass(frozen=True, eq=False)
class Vocabulary:
    scales: tuple[dict[str, int], ...]  # each maps normalized answers to ranks
    off_scale: frozenset[str]

    def is_off_scale(self, answer: str) -> bool:
        """Return whether `answer` is off every scale, as "Don't know / Not applicable" is."""
        alternatives = [_normalize_answer(part) for part in _ALTERNATIVES.split(answer)]
        return _normalize_answer(answer) in self.off_scale or self.off_scale.issuperset(
            alternatives
        )

    def order_answers(self, answers: Collection[str]) -> list[str] | None:
        """Return `answers` from low to high if they are distinct points of a scale, or None."""
        keys = {answer: _normalize_answer(answer) for answer in answers}
        if all(len(key) == 1 and key.isascii() for key in keys.values()):
            return None  # Single letters are more often initials than sizes.
        distinct_keys = set(keys.values())
        for scale in self.scales:
            if distinct_keys <= scale.keys() and len({*map(scale.get, distinct_keys)}) == len(keys):
                return sorted(keys, key=lambda answer: scale[keys[answer]])
        return None


def load_vocabulary(path: str | os.PathLike[str] | None = None) -> Vocabulary:
    """Return the bundled vocabulary, preceded by the scales of the TOML file at `path`."""
    bundled = _load_bundled_vocabulary()
    if path is None:
        return bundled
    custom = _read_vocabulary(Path(path).expanduser())
    on_scale = {answer for scale in custom.scales for answer in scale}
    return Vocabulary(
        custom.scales + bundled.scales, custom.off_scale | (bundled.off_scale - on_scale)
    )


@cache
def _load_bundled_vocabulary() -> Vocabulary:
    return _read_vocabulary(_BUNDLED_PATH)


def _read_vocabulary(path: Path) -> Vocabulary:
    """Parse the file at `path`. Raise ValueError if it does not follow the format."""
    try:
        content = msgspec.toml.decode(path.read_text("utf-8-sig"), type=_VocabularyFile)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ValueError(
            f"{path} is not a valid scales file: {error}. It needs UTF-8 TOML such as "
            '[scales.heat] followed by points = ["mild", "hot", "very hot"].'
        ) from None
    scales = (
        _expand_scale(definition.points, word)
        for definition in content.scales.values()
        for word in definition.words or [""]
    )
    return Vocabulary(tuple(scales), frozenset(map(_normalize_answer, content.off_scale)))


def _expand_scale(points: list[str], word: str) -> dict[str, int]:
    """Return the rank of each spelling in `points`, for `word` or a pair "negative/positive"."""
    negative, _, positive = word.rpartition("/")
    return {
        _normalize_answer(spelling.replace("{-}", negative).replace("{}", positive)): rank
        for rank, point in enumerate(points)
        for spelling in point.split("|")
    }


@lru_cache(maxsize=1024)
def _normalize_answer(answer: str) -> str:
    """Return `answer` in lowercase, without punctuation, spaces or a remark in parentheses."""
    text = (_PARENTHESES.sub("", answer).strip() or answer).casefold()
    text = re.sub(r"^about (?=once|twice)", "", re.sub(r"\bper\b", "a", text))
    return re.sub(r"[\W_]+", "", text) or text
