"""Packs the installed scenebeam back into a wheel, so that it can be sent to workers with no checkout and no build."""

import base64
import hashlib
import zipfile
from collections.abc import Collection
from importlib import metadata, resources
from pathlib import Path

_LAYERS = ("core", "transforms", "pipelines", "runners")
_WHEEL = b"Wheel-Version: 1.0\nGenerator: scenebeam\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def pack(folder: Path, extras: Collection[str]) -> Path:
    """Beam installs a staged wheel without extras, so the requirements of `extras` become plain ones."""
    distribution = metadata.distribution("scenebeam")
    name = f"scenebeam-{distribution.version}"
    files = _package_files()
    files[f"{name}.dist-info/METADATA"] = _metadata(distribution, extras)
    files[f"{name}.dist-info/WHEEL"] = _WHEEL
    record = f"{name}.dist-info/RECORD"
    files[record] = "".join([*(_record_line(*file) for file in files.items()), f"{record},,\n"]).encode()

    path = folder / f"{name}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for member, data in files.items():
            wheel.writestr(member, data)
    return path


def _package_files() -> dict[str, bytes]:
    """Files of packages only: in an editable install, a layer's folder also holds caches and deployment files."""
    files = {}
    for layer in _LAYERS:
        root = Path(str(resources.files(f"scenebeam.{layer}")))
        for path in sorted(root.rglob("[!.]*")):
            if path.is_file() and path.with_name("__init__.py").exists():
                files[f"scenebeam/{layer}/{path.relative_to(root).as_posix()}"] = path.read_bytes()
    return files


def _metadata(distribution: metadata.Distribution, extras: Collection[str]) -> bytes:
    lines = ["Metadata-Version: 2.1", "Name: scenebeam", f"Version: {distribution.version}"]
    for requirement in distribution.requires or []:
        for extra in extras:
            requirement = requirement.removesuffix(f'; extra == "{extra}"')
        lines.append(f"Requires-Dist: {requirement}")
    return "\n".join([*lines, ""]).encode()


def _record_line(member: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{member},sha256={digest},{len(data)}\n"
