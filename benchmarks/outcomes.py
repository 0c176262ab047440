"""The predictors' AUROC on unseen subjects, through the database, beside a plain LightGBM."""

import lightgbm
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict

from benchmarks import diaries
from benchmarks.common import DATA, present, scratch_database, table, timed

STAYS, DEATHS = "physionet2012/set-a_long.csv.gz", "physionet2012/Outcomes-a.txt"


def plain_lightgbm(features, labels, subjects):
    model = lightgbm.LGBMClassifier(n_estimators=300, learning_rate=0.03, verbose=-1)
    folds = GroupKFold(5, shuffle=True, random_state=0)
    chances = cross_val_predict(
        model, features.to_numpy(float), labels, groups=subjects, cv=folds, method="predict_proba"
    )
    return roc_auc_score(labels, chances[:, 1])


def diary_peer(frame, outcome, threshold, ahead):
    """The row's answers, and each one's last value and recent and overall means before it."""
    answers, who = frame.select_dtypes("number"), frame["id"]
    before = answers.groupby(who).shift().groupby(who)
    parts = [before.ffill(), before.ewm(halflife=5).mean(), before.expanding().mean()]
    parts = [parts[0], *(each.droplevel(0) for each in parts[1:])]
    now = answers if ahead else answers.drop(columns=outcome)
    label = frame[outcome].groupby(who).shift(-1) if ahead else frame[outcome]
    known = label.notna() & answers.notna().any(axis=1)
    features = pd.concat([now, *parts], axis=1)
    return plain_lightgbm(features[known], label[known] >= threshold, who[known])


def stay_peer():
    readings = pd.read_csv(DATA / STAYS).query("Value != -1 and Parameter != 'RecordID'")
    summaries = ["first", "last", "min", "max", "mean", "count"]
    features = readings.groupby(["RecordID", "Parameter"])["Value"].agg(summaries).unstack()
    deaths = pd.read_csv(DATA / DEATHS, index_col="RecordID")["In-hospital_death"]
    return plain_lightgbm(features, deaths[features.index], features.index)


def row(task, dataset, peer):
    seconds = timed(lambda: dataset.train("last"))[0]
    scores = dataset.scores().query("metric == 'auroc'").set_index(["validation", "method"])
    areas = scores["value"]
    names = ("auto", "boosted", "logistic", "lstm", "last")
    return {
        "Task": task,
        **{f"`{name}`": areas["unseen subjects", name] for name in names},
        "Plain LightGBM": peer,
        "`auto`, forward in time": areas.get(("forward in time", "auto"), ""),
        "Train, s": seconds,
    }


def rows(database):
    for title, path, read, outcome, threshold in (
        ("SoccerMon, readiness ≥ 7", diaries.SOCCER, diaries.soccer, "readiness", 7),
        ("COVID diary, worry ≥ 2", diaries.COVID, diaries.covid, "Q3", 2),
    ):
        for horizon in (None, "next") if present(path) else ():
            keys = {"kind": "surveys", "subject": "id", "time": "date", "horizon": horizon}
            name = f"{read.__name__}_{horizon or 'same'}"
            dataset = database.load(name, read(), outcome=outcome, threshold=threshold, **keys)
            peer = diary_peer(read(), outcome, threshold, horizon)
            yield row(f"{title}, {horizon or 'same'} entry", dataset, peer)
    if present(STAYS):
        dataset = database.load(
            "icu",
            DATA / STAYS,
            kind="readings",
            subject="RecordID",
            time="Time",
            variable="Parameter",
            value="Value",
            step="1 hour",
            amount=["Urine"],
            level=["*"],
            categorical=["ICUType"],
            carry=["RecordID"],
            missing_codes=[-1],
            outcome="In-hospital_death",
            outcome_file=DATA / DEATHS,
            until="48 hours",
        )
        yield row("PhysioNet set A, death in hospital", dataset, stay_peer())


def main():
    with scratch_database() as database:
        if found := list(rows(database)):
            table(found)
