"""What to generate."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class DemoSpec:
    """The size and content of a demo dataset. Equal specs give equal bytes.

    Attributes:
        scenes: The last third are in val (at least one, if there are two or more), the rest in train.
        samples: Per scene, at 10 Hz.
        seed: Chooses the streets, the traffic and the noise.
        image_size: Width and height in pixels.
        points: Roughly how many points a lidar sweep has.
        every_kind: False leaves only the cameras, the lidar and their boxes.
        image_format: How camera images are encoded.
    """

    scenes: int = 3
    samples: int = 101
    seed: int = 0
    image_size: tuple[int, int] = (320, 192)
    points: int = 2000
    every_kind: bool = True
    image_format: Literal["jpg", "png"] = "jpg"

    def __post_init__(self) -> None:
        for name, least in (("scenes", 1), ("samples", 1), ("seed", 0), ("points", 50)):
            if getattr(self, name) < least:
                raise ValueError(f"{name} must be at least {least}, not {getattr(self, name)}")
        if min(self.image_size) < 16:
            raise ValueError(f"image_size must be at least 16 x 16, not {self.image_size}")
        if self.image_format not in ("jpg", "png"):
            raise ValueError(f"image_format must be 'jpg' or 'png', not {self.image_format!r}")
