"""A model as bytes: one safetensors file, with a JSON description as one of its tensors."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from pgmiss.core.panel import Variable
from pgmiss.errors import DatabaseError, PgmissError

FORMAT = 1
Arrays = dict[str, NDArray[Any]]


def section(arrays: Arrays, prefix: str) -> Arrays:
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}


def save(description: Mapping[str, Any], sections: Mapping[str, Mapping[str, Any]]) -> bytes:
    """Each array is stored as SECTION.NAME."""
    text = json.dumps({"format": FORMAT, **description}, default=float)
    tensors = {
        f"{section}.{name}": np.ascontiguousarray(array)
        for section, arrays in sections.items()
        for name, array in arrays.items()
    }
    return safetensors.numpy.save({"description": as_array(text), **tensors})


def load(data: bytes) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    tensors = safetensors.numpy.load(data)
    described = json.loads(tensors["description"].tobytes())
    if described["format"] > FORMAT:
        raise PgmissError("This model was saved by a newer pgmiss. Upgrade this one.")
    return described, tensors


@contextmanager
def reading() -> Iterator[None]:
    """Whatever goes wrong in making a model of bytes, they are not as `save` left them."""
    try:
        yield
    except Exception as error:
        if "newer pgmiss" in str(error):
            raise
        raise DatabaseError("A stored model is damaged. Train again.", "PM005") from None


def require(sound: object) -> None:
    if not sound:
        raise ValueError


def as_array(text: str) -> NDArray[np.uint8]:
    return np.frombuffer(text.encode(), np.uint8)


def variables(described: Iterable[Mapping[str, Any]]) -> tuple[Variable, ...]:
    return tuple(Variable(**{**each, "levels": tuple(each["levels"])}) for each in described)
