"""Pickles that hold a user's lambdas and local functions too."""

from typing import Any

import cloudpickle


class PicklesCode:
    """For a dataclass whose fields may hold code."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (type(self), cloudpickle.dumps(vars(self)))


def _unpickle(kind: type, fields: bytes) -> Any:
    return kind(**cloudpickle.loads(fields))
