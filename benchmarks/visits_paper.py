"""The experiments of the med_impute paper, on two public cohorts. Redraws docs/med_impute.png."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.common import DATA, ROOT, hide, mae, present, table, with_likeliest_levels

FRAMINGHAM, PBCSEQ = "framingham/framingham.csv.gz", "pbcseq/pbcseq.csv"
METHODS = ("mean", "linear", "opt_impute", "med_impute")
SEEDS = range(3)


def framingham():
    """The visits, the categorical columns, and for each visit: a stroke in the next ten years."""
    raw = pd.read_csv(DATA / FRAMINGHAM).rename(columns={"RANDID": "id", "TIME": "day"})
    numbers = ["TOTCHOL", "AGE", "SYSBP", "DIABP", "CIGPDAY", "BMI", "HEARTRTE", "GLUCOSE"]
    categorical = ["SEX", "CURSMOKE", "DIABETES", "BPMEDS", "PREVHYP"]
    stroke = (raw["STROKE"] == 1) & (raw["TIMESTRK"] - raw["day"]).between(1, 3652)
    return raw[["id", "day", *numbers, *categorical]].astype(float), categorical, stroke


def pbcseq():
    """The same, with death in the next two years."""
    raw = pd.read_csv(DATA / PBCSEQ).assign(sex=lambda frame: frame["sex"] == "f")
    numbers = ["bili", "chol", "albumin", "alk.phos", "ast", "platelet", "protime"]
    categorical = ["sex", "ascites", "hepato", "spiders", "edema", "stage"]
    death = (raw["status"] == 2) & (raw["futime"] - raw["day"] <= 730)
    return raw[["id", "day", *numbers, *categorical]].astype(float), categorical, death


def trial(truth, categorical, outcome, share, visits):
    """Each method's MAE on the subjects' latest visits, and the AUC of a model of those visits."""
    truth = truth.sort_values(["id", "day"]).groupby("id").tail(visits)
    latest = truth.groupby("id").tail(1).index
    model = make_pipeline(
        StandardScaler(), LogisticRegression(l1_ratio=1, solver="liblinear", random_state=0)
    )
    for seed in SEEDS:
        holed = hide(truth, share, seed)
        for method in METHODS:
            filled = with_likeliest_levels(
                holed, categorical, subject="id", time="day", method=method
            )
            parts = [frame.loc[latest].iloc[:, 2:] for frame in (truth, holed, filled)]
            folds = StratifiedKFold(5, shuffle=True, random_state=seed)
            auc = cross_val_score(model, parts[2], outcome[latest], cv=folds, scoring="roc_auc")
            yield {"method": method, "MAE": mae(*parts, categorical), "AUC": np.mean(auc)}


def main():
    from matplotlib.figure import Figure

    if not (present(FRAMINGHAM) and present(PBCSEQ)):
        return
    figure = Figure(figsize=(13, 6), layout="constrained")
    studies = (("Framingham", framingham(), (1, 2, 3)), ("pbcseq", pbcseq(), (1, 2, 4, 6, 8, 10)))
    for line, (name, data, counts) in zip(figure.subplots(2, 4), studies, strict=True):
        axes = iter(line)
        sweeps = {
            "% hidden": {percent: (percent / 100, 10) for percent in (10, 20, 30, 40, 50)},
            "visits": {count: (0.5, count) for count in counts},
        }
        for label, settings in sweeps.items():
            results = pd.DataFrame(
                {label: at, **row}
                for at, setting in settings.items()
                for row in trial(*data, *setting)
            ).pivot_table(index=label, columns="method")
            table(
                {f"{name}, {label}": at}
                | {each: f"{row['MAE', each]:.3f} / {row['AUC', each]:.3f}" for each in METHODS}
                for at, row in results.iterrows()
            )
            for metric in ("MAE", "AUC"):
                results[metric][list(METHODS)].plot(
                    ax=next(axes),
                    marker="o",
                    title=f"{name}: {metric}",
                    legend=False,
                    xticks=results.index,
                )
    figure.legend(METHODS, loc="outside lower center", ncols=len(METHODS))
    figure.savefig(ROOT / "docs/med_impute.png", dpi=80)
