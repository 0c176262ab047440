"""The trained datasets that many tests start from."""

import pgmiss
from tests.support.data import KEYS, make_visits

CLINIC_TABLES = {"loaded": "pgmiss_data.clinic", "attached": "public.visits"}
EVERY_TABLE = {
    "visits": "pgmiss_data.visits",
    "diary": "pgmiss_data.diary",
    "feed": "pgmiss_data.feed",
    "own_visits": "public.own_visits",
    "own_feed": "public.own_feed",
}


def with_table(db, name, table):
    """The dataset, with the name of the table that holds its rows in `.table`."""
    dataset = db.dataset(name)
    dataset.table = table
    return dataset


def build_clinic(db, sql, source):
    dataset = db.load("clinic", make_visits(), **KEYS)
    if source == "attached":
        sql("create table public.visits as table pgmiss_data.clinic")
        dataset.drop()
        dataset = db.attach("clinic", "public.visits", **KEYS)
    dataset.train("med_impute", alpha=0.5, half_life=700)


def build_everything(db, sql):
    visits = pgmiss.make_cohort(30, 5).rename(columns={"patient": "id", "seen_on": "day"})
    visits = visits[["id", "day", "sex", "bmi", "glucose", "smoking"]]
    deaths = visits[["id"]].drop_duplicates().assign(died=lambda rows: rows["id"] % 3 == 0)
    diary = pgmiss.make_surveys(10, 25).rename(columns={"athlete": "id", "date": "day"})
    diary = diary[["id", "day", "condition", "fatigue", "mood"]]
    diary = diary.assign(id=diary["id"].factorize()[0] + 1)
    feed = pgmiss.make_readings(5, 20).rename(columns={"person": "id", "at": "day"})
    feed = feed[feed["variable"].isin(["weight", "sleep_minutes"])]
    surveys = KEYS | {"kind": "surveys", "step": "1 day"}
    readings = KEYS | {"kind": "readings", "timezone": "UTC", "level": ["*"]}

    db.load("visits", visits, **KEYS, outcome="died", outcome_file=deaths, until="3000 days")
    db.load("diary", diary, **surveys, outcome="condition", horizon="1 day")
    db.load("feed", feed, **readings)
    sql("create table own_visits as table pgmiss_data.visits")
    sql("create table own_feed as table pgmiss_data.feed")
    db.attach("own_visits", "own_visits", **KEYS)
    db.attach("own_feed", "own_feed", **readings, version_column="entry")

    db.dataset("visits").train("med_impute", alpha=0.5, half_life=700, predictor="last", draws=2)
    db.dataset("diary").train("linear", predictor="logistic")
    db.dataset("feed").train("knn")
    db.dataset("own_visits").train("auto")
    db.dataset("own_feed").train("last")
