"""Running batches on threads."""

import pytest

from pgmiss.core import executors


def test_results_come_in_order_and_an_error_cancels_the_rest():
    begun = []

    def work(number):
        begun.append(number)
        return 1 / (5 - number)

    assert list(executors.Local().map(work, range(4))) == [1 / 5, 1 / 4, 1 / 3, 1 / 2]
    with pytest.raises(ZeroDivisionError):
        list(executors.Local().map(work, range(1000)))
    assert max(begun) < 20
