"""Opens a recording of any kind."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from bottle_perception.errors import InputError
from bottle_perception.files import IMAGE_SUFFIXES, image_files, visible_files
from bottle_perception.outputs import refuse_unfinished
from bottle_perception.recordings import realsense, video
from bottle_perception.recordings.bag import Bag
from bottle_perception.recordings.containers import mcap, rosbag1, sqlite
from bottle_perception.recordings.containers.container import Container
from bottle_perception.recordings.frames import Recording
from bottle_perception.recordings.image_folder import ImageFolder

CONTAINERS: dict[bytes, Callable[[Path], Container]] = {
    rosbag1.MAGIC: rosbag1.Rosbag1,
    mcap.MAGIC: mcap.Mcap,
    sqlite.MAGIC: sqlite.Sqlite,
}
KINDS = "Give a RealSense .bag or .db3, a rosbag2 folder or file, a video, or a folder of images."


def open_recording(path: str | Path, topic: str = "") -> Recording:
    """Open a bag, a video or a folder of images. `topic` chooses among a bag's image topics.

    Raises `InputError` for anything else.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path}: does not exist. Check the path.")
    if path.name == "metadata.yaml":
        path = path.parent
    recording = _open_folder(path, topic) if path.is_dir() else _open_file(path, topic)
    if topic and not recording.topic:
        raise InputError(f"{path}: is no bag, so it has no topic {topic}. Leave the topic out.")
    return recording


def _open_file(path: Path, topic: str) -> Recording:
    if not path.stat().st_size:
        raise InputError(f"{path}: is empty. {KINDS}")
    if container := _container(path):
        return _bag(path, [container], topic)
    if path.suffix.lower() in video.SUFFIXES:
        return video.Video(path)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return ImageFolder(path, [path])
    raise InputError(f"{path}: is not a recording. {KINDS}")


def _open_folder(path: Path, topic: str) -> Recording:
    parts = visible_files(path, (".db3", ".mcap", ".zstd"), deep=False)
    if packed := [file for file in parts if file.suffix == ".zstd" and file.with_suffix("") not in parts]:
        raise InputError(f"{packed[0]}: is compressed as a whole. Unpack each such file first, with: zstd -d FILE")
    if parts := [file for file in parts if file.suffix != ".zstd"]:
        if len({file.stem.rpartition("_")[0] or file.name for file in parts}) > 1:
            raise InputError(f"{path}: holds several recordings. Give one of them, such as {parts[0]}.")
        if files := list(filter(None, map(_container, parts))):
            bag = _bag(path, files, topic)
            bag.cut_off |= len(files) < len(parts)  # A recorder that dies may leave its last file empty.
            return bag
    if images := image_files(path, deep=False) or image_files(path / "images", deep=False):
        refuse_unfinished(path)
        return ImageFolder(path, images)
    raise InputError(f"{path}: holds no rosbag2 files and no images. {KINDS}")


def _container(path: Path) -> Container | None:
    with path.open("rb") as file:
        start = file.read(16)
    return next((kind(path) for magic, kind in CONTAINERS.items() if start.startswith(magic)), None)


def _bag(path: Path, files: list[Container], topic: str) -> Bag:
    from_sdk = any(map(realsense.STREAM.match, files[0].topics))
    if from_sdk and len(files) > 1:
        raise InputError(f"{path}: holds several recordings. Give one of them, such as {files[0].path}.")
    return (realsense.RealSenseBag if from_sdk else Bag)(path, files, topic)
