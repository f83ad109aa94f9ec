"""Writing a file so that no reader ever sees half of it."""

import os
import shutil
import uuid
from pathlib import Path

from pacopp_stats.errors import PacoppError

type PathLike = str | os.PathLike[str]

_ANYONE_MAY_WRITE = 0o222


def as_path(path: PathLike) -> Path:
    """The file that the user means."""
    if not isinstance(path, str | os.PathLike):
        raise PacoppError(
            f"path is a {type(path).__name__}, so it names no file. Give a string or a Path."
        )
    return Path(path).expanduser()


def write_atomically(path: PathLike, text: str) -> None:
    """Replace the file with this text, or leave it as it was."""
    target = as_path(path).resolve()
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise PacoppError(
            f"{str(path)!r} is not a file in a folder that exists, so nothing was written. Give a "
            "file's name, and create its folder first."
        )
    if not all(map(_is_writable, [target.parent, *[target] * target.exists()])):
        raise PacoppError(
            f"{str(path)!r} or its folder is read-only, so nothing was written. Give another path, "
            "or change the permissions."
        )
    try:
        _replace(target, text)
    except OSError as error:
        if error.errno is None:
            raise
        # Its own message would name the draft, which the user has never heard of.
        raise OSError(error.errno, error.strerror, str(path)) from error


def _is_writable(path: Path) -> bool:
    # A rename needs no leave from the file that it replaces, and root needs none at all.
    return os.access(path, os.W_OK) and bool(path.stat().st_mode & _ANYONE_MAY_WRITE)


def _replace(target: Path, text: str) -> None:
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="utf-8") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
