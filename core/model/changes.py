"""The settings `--resize`, `--class-map` and `--image-format`."""

from numbers import Integral
from typing import Annotated, Literal, NamedTuple

import msgspec

from .. import limits
from ..errors import UsageError
from ..options import Option

IGNORE = "ignore"
_LONGEST_SIDE = 16_383  # WebP holds no more.


class Size(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width} x {self.height}"


def _size_text(size: int | tuple[int, int] | None) -> str | None:
    return "x".join(map(str, size)) if isinstance(size, tuple) else str(size) if size else None


def _class_map_text(names: dict[str, str]) -> str | None:
    return ",".join(f"{old}={new}" for old, new in names.items()) or None


class Changes(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """By default there are none. `resize` is (width, height), or the length of the longer side.

    `class_map` gives classes their new names, or `ignore` to drop them.
    """

    resize: Annotated[int | tuple[int, int] | None, Option("--resize", _size_text)] = None
    class_map: Annotated[dict[str, str], Option("--class-map", _class_map_text)] = {}
    image_format: Annotated[Literal["jpeg"] | None, Option("--image-format")] = None

    def __post_init__(self) -> None:
        if self.image_format not in (None, "jpeg"):
            raise UsageError(f"the image format can only be jpeg, not {self.image_format!r}")
        if self.resize is not None:
            msgspec.structs.force_setattr(self, "resize", _checked_size(self.resize))
        if not all(isinstance(name, str) and name.strip() for pair in self.class_map.items() for name in pair):
            raise UsageError("a class map gives names for names, and none may be empty")
        names = {old.strip(): new.strip() for old, new in sorted(self.class_map.items())}
        msgspec.structs.force_setattr(self, "class_map", names)

    def __bool__(self) -> bool:
        return bool(self.resize or self.class_map or self.image_format)

    def new_size(self, stored: Size) -> Size:
        if self.resize is None:
            return stored
        if isinstance(self.resize, tuple):
            return Size(*self.resize)
        scale = self.resize / max(stored)
        return Size(max(1, round(stored.width * scale)), max(1, round(stored.height * scale)))


NO_CHANGES = Changes()


def _checked_size(size: int | tuple[int, int]) -> int | tuple[int, int]:
    is_pair = isinstance(size, tuple | list)
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2 or not all(isinstance(side, Integral) and side >= 1 for side in sides):
        raise UsageError(f"a size is (width, height) or the longer side, in whole pixels from 1, not {size!r}")
    width, height = map(int, sides)
    if max(width, height) > _LONGEST_SIDE or width * height > limits.DEPTH_PIXELS:
        most = f"{_LONGEST_SIDE:,} pixels a side and {limits.DEPTH_PIXELS:,} in all"
        raise UsageError(f"the size {width} x {height} is over the limit of {most}")
    return (width, height) if is_pair else width
