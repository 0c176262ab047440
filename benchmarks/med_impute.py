"""med_impute beside KNNImputer, and its search beside faiss's exact index."""

from functools import partial

import numpy as np

import pgmiss
from benchmarks import visits_paper
from benchmarks.common import (
    cohort,
    hide,
    knn_imputer,
    mae,
    present,
    table,
    timed,
    with_likeliest_levels,
)
from pgmiss.kernels.neighbours import build_index, search


def against_knn(name, truth, categorical):
    holed = hide(truth, 0.5)
    slow, theirs = timed(lambda: knn_imputer(holed, categorical))
    their_error = mae(truth, holed, theirs, categorical)
    given = {"subject": "id", "time": "day", "categorical": categorical, "method": "med_impute"}
    for label, options in (("fixed", {"alpha": 0.5, "half_life": 1000}), ("tuned", {})):
        seconds, _ = timed(partial(pgmiss.impute, holed, **given, **options), 5)
        error = mae(truth, holed, with_likeliest_levels(holed, **given, **options), categorical)
        yield {
            "Data": f"{name}, {len(truth):,} rows",
            "Parameters": label,
            "Seconds": seconds,
            "KNNImputer's": slow,
            "Times faster": slow / seconds,
            "MAE": error,
            "KNNImputer's MAE": their_error,
            "Lower by": f"{1 - error / their_error:.0%}",
        }


def against_faiss(name, points):
    import faiss

    def flat():
        index = faiss.IndexFlatL2(points.shape[1])
        index.add(points)
        return index.search(points, 10)[0]

    seconds, ours = timed(lambda: search(build_index(points), points, 10)[1], 3)
    slow, theirs = timed(flat, 3)
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
    return {"Points": name, "Seconds": seconds, "faiss's": slow, "Times faster": slow / seconds}


def main():
    rows = list(against_knn("made-up cohort", *cohort(1107, 10)))
    if present(visits_paper.FRAMINGHAM):
        rows += against_knn("Framingham", *visits_paper.framingham()[:2])
    table(rows)
    visits = cohort(5000, 10)[0].iloc[:, 2:]
    clouds = {
        "made-up cohort": (visits - visits.mean()) / visits.std(),
        "independent normal": np.random.default_rng(0).normal(size=visits.shape),
    }
    table(against_faiss(name, np.ascontiguousarray(each, "f4")) for name, each in clouds.items())
