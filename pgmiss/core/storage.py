"""A model as bytes: one safetensors file, with a JSON description as one of its tensors.

Models that earlier releases stored must still load, so never rename a key of a model's arrays.
"""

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


def prefixed(prefix: str, arrays: Mapping[str, Any]) -> Arrays:
    """`arrays` with `prefix` before each key. `section` undoes it."""
    return {prefix + key: array for key, array in arrays.items()}


def section(arrays: Arrays, prefix: str) -> Arrays:
    """The arrays whose keys start with `prefix`, without it."""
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


def load(data: bytes) -> tuple[dict[str, Any], Arrays]:
    """The description and the arrays that `save` was given."""
    tensors = safetensors.numpy.load(data)
    description = json.loads(tensors["description"].tobytes())
    if description["format"] > FORMAT:
        raise PgmissError("This model was saved by a newer pgmiss. Upgrade this one.")
    return description, tensors


@contextmanager
def reading() -> Iterator[None]:
    """Report bytes that do not parse, or a missing or malformed part, as a damaged model."""
    try:
        yield
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
        raise DatabaseError("A stored model is damaged. Train again.", "PM005") from error


def require(condition: object) -> None:
    """Inside `reading`, reject the model unless `condition` holds."""
    if not condition:
        raise ValueError("The model's arrays are inconsistent.")


def as_array(text: str) -> NDArray[np.uint8]:
    return np.frombuffer(text.encode(), np.uint8)


def variables(described: Iterable[Mapping[str, Any]]) -> tuple[Variable, ...]:
    """Variables from their JSON form."""
    return tuple(Variable(**{**each, "levels": tuple(each["levels"])}) for each in described)
