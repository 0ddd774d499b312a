"""Small folders in KITTI's layout, the arithmetic that KITTI gives for them, and logs for the example reader."""

import io
import json

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from support.foreign import write_files

SIZE = 124, 38
CAR = "Car 0.25 1 -1.58 58.7 17.3 71.4 28.0 1.5 1.6 4.0 1.0 1.7 12.0 -1.2"
WALKER = "Pedestrian 0.00 0 0.2 30.2 14.1 36.9 30.7 1.8 0.5 0.7 -4.0 1.6 9.0 0.4"
REGION = "DontCare -1 -1 -10 5.5 6.2 20.1 15.8 -1 -1 -1 -1000 -1000 -1000 -10"
LOOKING_AHEAD = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
K = [[72.0, 0, 61.0], [0, 72.0, 17.0], [0, 0, 1]]


def rigid(rotation, translation):
    return np.vstack([np.column_stack([rotation, translation]), [0, 0, 0, 1]])


def picture(seed, format_="PNG"):
    pixels = np.random.default_rng(seed).integers(0, 255, (*SIZE[::-1], 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), format_)
    return file.getvalue()


def sweep(seed):
    return np.random.default_rng(seed).uniform((4, -8, -2, 0), (20, 8, 0, 1), (900, 4)).astype("<f4")


def calibration_text(seed, is_drive):
    dice = np.random.default_rng(seed)

    def tilt():
        return Rotation.from_rotvec(dice.normal(0, 0.02, 3)).as_matrix()

    keys = ("R_rect", "Tr_velo_cam", "Tr_imu_velo") if is_drive else ("R0_rect:", "Tr_velo_to_cam:", "Tr_imu_to_velo:")
    matrices = {f"P{n}:": K @ rigid(np.eye(3), dice.normal(0, 0.2, 3))[:3] for n in range(4)}
    motions = tilt(), rigid(tilt() @ LOOKING_AHEAD.T, (0, -0.08, -0.27))[:3], rigid(tilt(), (-0.8, 0.3, -0.8))[:3]
    matrices |= zip(keys, motions, strict=True)
    return "".join(f"{key} {' '.join(f'{value:.6e}' for value in m.ravel())}\n" for key, m in matrices.items())


def write_objects(folder, frames=2, split="training"):
    for n in range(frames):
        files = {f"image_{side}/{n:06d}.png": picture([n, side]) for side in (2, 3)}
        files[f"velodyne/{n:06d}.bin"] = sweep(n).tobytes()
        files[f"calib/{n:06d}.txt"] = calibration_text(n, is_drive=False).encode()
        if split != "testing":
            files[f"label_2/{n:06d}.txt"] = f"{CAR}\n{WALKER}\n{REGION}\n".encode()
        write_files(folder / split, files.items())
    return folder


def write_drive(folder, frames=3):
    """Its last frame has no objects."""
    files = {"calib/0007.txt": calibration_text(7, is_drive=True)}
    rows = [f"0 {CAR.replace('0.25', '1')}", f"1 {WALKER}", f"-1 {REGION}"]
    files["label_02/0007.txt"] = "".join(f"{n} {row}\n" for n in range(frames - 1) for row in rows)
    poses = (f"{49 + n * 4e-6!r} {8.4 + n * 9e-6!r} {112 + n / 50} 0.03 -0.02 {0.6 + n / 99}" for n in range(frames))
    files["oxts/0007.txt"] = "".join(f"{pose}{' 0' * 24}\n" for pose in poses)
    files = {path: text.encode() for path, text in files.items()}
    for n in range(frames):
        files[f"image_02/0007/{n:06d}.png"] = picture([7, n])
        files[f"velodyne/0007/{n:06d}.bin"] = sweep([7, n]).tobytes()
    write_files(folder / "training", files.items())
    return folder


def matrices(path):
    """P2, P3, and the 4 x 4 motions from the Velodyne to the rectified frame and from the IMU to the Velodyne."""
    rows = [np.array(line.split()[1:], float) for line in path.read_text().splitlines() if line.strip()]
    lidar, imu = (np.vstack([row.reshape(3, 4), [0, 0, 0, 1]]) for row in rows[5:7])
    return rows[2].reshape(3, 4), rows[3].reshape(3, 4), rigid(rows[4].reshape(3, 3), (0, 0, 0)) @ lidar, imu


def corners(words):
    """8 x 3 in the rectified frame, from the last seven numbers of a label: the front face first, from its top left."""
    height, width, length, *bottom, angle = map(float, words[-7:])
    local = [(x * length, y * height, z * width) for x in (0.5, -0.5) for y, z in _FACE]
    return Rotation.from_euler("y", angle).apply(local) + bottom


_FACE = (-1, 0.5), (-1, -0.5), (0, -0.5), (0, 0.5)


def imu_poses(path):
    rows = np.loadtxt(path)
    latitude, longitude = np.radians(rows[:, :2]).T
    scale = 6378137 * np.cos(latitude[0])
    places = np.column_stack([scale * longitude, scale * np.log(np.tan(np.pi / 4 + latitude / 2)), rows[:, 2]])
    turns = Rotation.from_euler("xyz", rows[:, 3:6]).as_matrix()
    return [rigid(turn, place - places[0]) for turn, place in zip(turns, places, strict=True)]


LOG_START = 1_700_000_000_000_000
CAMERA_MOUNT, LIDAR_MOUNT = rigid(LOOKING_AHEAD, (1.5, 0, 1.4)), rigid(np.eye(3), (1, 0, 1.8))


def write_logs(folder, names=("monday", "tuesday"), samples=2):
    """For examples/read_folders.py. The vehicle drives along the world's y axis, and the last sample is unlabelled."""
    mounts = {"vehicle_from_camera": CAMERA_MOUNT.tolist(), "vehicle_from_lidar": LIDAR_MOUNT.tolist()}
    for seed, name in enumerate(names):
        times = [LOG_START + seed * 10**11 + n * 100_000 for n in range(samples)]
        rows = "".join(f"{time},5,{n},0,{0.5**0.5},0,0,{0.5**0.5}\n" for n, time in enumerate(times))
        files = {"calibration.json": json.dumps({"K": K, **mounts}), "poses.csv": f"time,x,y,z,qw,qx,qy,qz\n{rows}"}
        label = {"class": "Cyclist", "track": 0, "centre": [10, 1, 0.8], "size": [4, 2, 1.6], "yaw": 0}
        files |= {f"labels/{time}.json": json.dumps([label]) for time in times[:-1]}
        files = {path: text.encode() for path, text in files.items()}
        for n, time in enumerate(times):
            header = b"FIELDS x y z intensity\nSIZE 4 4 4 4\nTYPE F F F F\nPOINTS 900\nDATA binary\n"
            files[f"lidar/{time}.pcd"] = header + sweep([seed, n]).tobytes()
            files[f"camera/{time}.jpg"] = picture([seed, n], "JPEG")
        write_files(folder / name, files.items())
    return folder
