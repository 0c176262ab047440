"""OMOP tables, attached in place."""

from datetime import date

import pytest

import pgmiss


@pytest.fixture
def cdm(sql):
    sql("""
        create schema cdm;
        create table cdm.concept as select * from (values
            (3025315, 'Body weight', '29463-7'), (9529, 'kilogram', 'kg'), (8739, 'pound (US)', '[lb_us]')
        ) c (concept_id, concept_name, concept_code);
        create table cdm.measurement (
            measurement_id serial primary key, person_id integer, measurement_concept_id integer, measurement_date date,
            value_as_number numeric, unit_concept_id integer, measurement_source_value varchar(50),
            operator_concept_id integer, measurement_datetime timestamp, unit_source_value varchar(50));
        insert into cdm.measurement values
            (default, 1, 3025315, '2024-01-01', 70, 9529, null), (default, 1, 3025315, '2024-01-01', 72, 9529, null),
            (default, 1, 3025315, '2024-01-02', 150, 8739, null), (default, 1, 3025315, '2024-01-02', null, 9529, null),
            (default, 1, 0, '2024-01-01', 5, 0, 'Local A'), (default, 1, 0, '2024-01-01', 9, 0, 'Local B');
    """)


def test_omop_is_attached_in_place(cli, db, sql, cdm, login):
    attach = ("attach", "d", "cdm.measurement", "--format", "omop", "--level", "*")
    cli(*attach)
    merged = db.dataset("d").dedup()
    assert [name.rsplit("_", 1)[0] for name in merged.columns[2:]] == ["body_weight", "body_weight_3025315_as_lb_us", "local_a", "local_b"]  # fmt: skip
    assert merged.iloc[:, 2:].fillna(0).to_numpy().tolist() == [[71, 0, 5, 9], [0, 150, 0, 0]]
    sql("insert into cdm.measurement values (default, 1, 3025315, '2024-01-03', 70000, 8504, null, null), (default, 1, 3025315, '2024-01-04', 19, 9529, null, 4171756)")  # fmt: skip
    later = "select status from pgmiss.d_dedup_cells where time > '2024-01-02' order by time"
    assert sql(later) == [("conflict",), ("censored",)]
    sql("update cdm.concept set concept_name = 'Mass' where concept_id = 3025315")
    cli(*attach, "--censored", "limit")
    assert sql("select time, body_weight_3025315 from pgmiss.d_dedup order by 1")[-1] == (
        date(2024, 1, 4),
        19,
    )
    assert "GRANT SELECT ON cdm.measurement" in cli("grant", "d", "reader", status=1)
    sql("grant select on cdm.measurement to reader")
    cli("grant", "d", "reader")
    assert login("reader").one("select count(*) from pgmiss.d_imputed") == 4
    cli("drop", "d")
    sql("alter table cdm.measurement drop value_as_number")


def test_omop_concepts_can_be_chosen(db, cdm):
    dataset = db.attach("d", "cdm.measurement", format="omop", concepts=["Local A"], level=["*"])
    assert len(dataset.variables()) == 1
    with pytest.raises(pgmiss.InputError, match="Concept 7 has no"):
        db.attach("e", "cdm.measurement", format="omop", concepts=[7], level=["*"])
    with pytest.raises(pgmiss.InputError, match='no column "measurement_id"'):
        db.attach("e", "cdm.concept", format="omop")
