"""Writing a file so that no reader ever sees half of it."""

import os
import shutil
import uuid
from pathlib import Path
from typing import TypeAlias

from pacopp_stats.errors import PacoppError

PathLike: TypeAlias = str | os.PathLike[str]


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
