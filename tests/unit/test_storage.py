"""A stored model that cannot be read says why."""

import json

import pytest
import safetensors.numpy

import pgmiss
from pgmiss.core import storage
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.model import Model
from tests.support import naive


def stored(without=None, **description):
    data = Model.fit(naive.random_panel(0), "mean", FillPolicy(), {}).to_bytes()
    described, tensors = storage.load(data)
    tensors["description"] = storage.as_array(json.dumps(described | description))
    tensors.pop(without, None)
    return safetensors.numpy.save(tensors)


def test_a_model_of_a_later_format_asks_for_an_upgrade():
    with pytest.raises(pgmiss.PgmissError, match="newer pgmiss"):
        Model.from_bytes(stored(format=storage.FORMAT + 1))


@pytest.mark.parametrize(
    "change",
    [
        {"without": "description"},
        {"without": "model.least"},
        {"method": "newer pgmiss"},
        {"settings": {"direction": "up"}},
        {"variables": None},
    ],
)
def test_a_model_with_a_missing_or_malformed_part_is_damaged(change):
    with pytest.raises(pgmiss.DatabaseError, match="damaged") as raised:
        Model.from_bytes(stored(**change))
    assert raised.value.sqlstate == "PM005"


def test_a_truncated_model_is_damaged():
    with pytest.raises(pgmiss.DatabaseError, match="damaged"):
        Model.from_bytes(stored()[:-9])


def test_running_out_of_memory_is_not_blamed_on_the_model():
    with pytest.raises(MemoryError), storage.reading():
        raise MemoryError
