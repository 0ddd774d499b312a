"""A walking person's 14 joints, named as Waymo names them."""

import math

import numpy as np

# Forward, left and up from the ground, then the forward swing: all as shares of the person's height.
_LIMBS = {
    "shoulder": (0.0, 0.11, 0.82, -0.01),
    "elbow": (0.0, 0.13, 0.64, -0.05),
    "wrist": (0.03, 0.13, 0.49, -0.11),
    "hip": (0.0, 0.06, 0.52, 0.01),
    "knee": (0.02, 0.06, 0.28, 0.09),
    "ankle": (-0.01, 0.06, 0.05, 0.16),
}
_BODY = {
    "nose": (0.06, 0.0, 0.91, 0.0),
    **{f"left_{name}": limb for name, limb in _LIMBS.items()},
    **{f"right_{name}": (x, -y, z, -swing) for name, (x, y, z, swing) in _LIMBS.items()},
    "head_center": (0.0, 0.0, 0.93, 0.0),
}
_SHAPE = np.array(list(_BODY.values()))
_STRIDE = 1.4

JOINTS = tuple(_BODY)


def joints(height: float, walked: float) -> np.ndarray:
    """The joints in the frame of the person's box, after walking that many metres."""
    points = _SHAPE[:, :3] - (0.0, 0.0, 0.5)
    points[:, 0] += _SHAPE[:, 3] * math.sin(2 * math.pi * walked / _STRIDE)
    return points * height


def hidden(viewer_left: float) -> list[bool]:
    """Which joints the torso hides from a viewer who stands that far to the person's left."""
    far_side = "right" if viewer_left > 0 else "left"
    return [name in (f"{far_side}_elbow", f"{far_side}_hip") for name in JOINTS]
