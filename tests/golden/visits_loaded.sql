CREATE VIEW jobs.changed AS
 SELECT subject,
    live.size,
    filled.hash IS NOT NULL AS was_filled
   FROM ( SELECT everyone.subject,
            everyone.hash,
            everyone.last_time,
            everyone.size,
            everyone.outcome
           FROM ( SELECT own.subject,
                    own.hash,
                    own.last_time,
                    own.size,
                    NULL::text AS outcome
                   FROM ( SELECT r.subject,
                            sum(hashfloat8extended(hash_record_extended(ROW(r.c3, r.c4 COLLATE "C", r."time"), 1::bigint)::double precision, 1::bigint)) AS hash,
                            max(r."time")::double precision AS last_time,
                            count(*) AS size
                           FROM pgmiss_private.source_1 r
                          WHERE true
                          GROUP BY r.subject) own) everyone) live
     FULL JOIN ( SELECT subjects_1.subject,
            subjects_1.hash,
            subjects_1.last_time,
            subjects_1.outcome
           FROM pgmiss_private.subjects_1) filled USING (subject)
  WHERE live.hash IS DISTINCT FROM filled.hash OR live.outcome IS DISTINCT FROM filled.outcome;

CREATE VIEW jobs.digest AS
 SELECT subject,
    hash,
    last_time,
    size,
    NULL::text AS outcome
   FROM ( SELECT r.subject,
            sum(hashfloat8extended(hash_record_extended(ROW(r.c3, r.c4 COLLATE "C", r."time"), 1::bigint)::double precision, 1::bigint)) AS hash,
            max(r."time")::double precision AS last_time,
            count(*) AS size
           FROM pgmiss_private.source_1 r
          WHERE true
          GROUP BY r.subject) own;

CREATE VIEW jobs.input AS
 SELECT subject AS subject_key,
    "time" AS time_key,
    subject::text AS subject,
    "time"::double precision AS "time",
    c3,
    c4
   FROM ( SELECT source_1.subject,
            source_1."time",
                CASE
                    WHEN source_1.c3 = 'NaN'::double precision THEN NULL::double precision
                    ELSE source_1.c3
                END AS c3,
                CASE
                    WHEN source_1.c4 = ''::text THEN NULL::text
                    ELSE source_1.c4
                END AS c4,
            source_1.c5
           FROM pgmiss_private.source_1) r;

CREATE VIEW jobs.mice AS
 SELECT k.draw AS ".imp",
    row_number() OVER (PARTITION BY k.draw ORDER BY r.subject, r."time") AS ".id",
    r.subject AS id,
    r."time" AS day,
        CASE
            WHEN NOT r.x3 THEN COALESCE(r.c3, f.f3)
            ELSE NULL::double precision
        END AS bmi,
        CASE
            WHEN NOT r.x4 THEN COALESCE(r.c4, f.f4)
            ELSE NULL::text
        END AS sex,
    r.c5 AS note
   FROM pgmiss_private.rows_1 r
     CROSS JOIN ( SELECT 0 AS draw
        UNION ALL
         SELECT drawn_1.draw
           FROM pgmiss_private.drawn_1) k
     LEFT JOIN pgmiss_private.draws_1 f ON f.subject = r.subject AND f."time" = r."time" AND f.draw = k.draw
  ORDER BY k.draw, (row_number() OVER (PARTITION BY k.draw ORDER BY r.subject, r."time"));

CREATE VIEW pgmiss.d_by_period WITH (security_invoker=true) AS
 SELECT "time" AS day,
    count(DISTINCT subject) AS subject_count,
    count(*) AS row_count,
    count(*) FILTER (WHERE NOT c3 IS NULL OR NOT c4 IS NULL) AS entry_count,
    sum((c3 IS NULL)::integer + (c4 IS NULL)::integer) AS missing_count,
    sum((c3 IS NULL)::integer + (c4 IS NULL)::integer)::double precision / NULLIF(sum(2), 0)::double precision AS missing_share
   FROM pgmiss_private.rows_1 r
  GROUP BY "time";
-- One row for each period: how much is missing.
-- day: The start of a step. With none, the day of a timestamp, or the time.
-- subject_count: How many subjects have a row in it.
-- row_count: How many rows there are. With a step, skipped periods count.
-- entry_count: How many of them have an answer.
-- missing_count: The sum of the rows' missing_count.
-- missing_share: That, as a share of the cells that apply.

CREATE VIEW pgmiss.d_by_question WITH (security_invoker=true) AS
 SELECT question.name AS variable,
    counts.total - question.missing - question.skipped AS observed_count,
    question.missing AS missing_count,
    question.missing::double precision / NULLIF(counts.total - question.skipped, 0)::double precision AS missing_share,
    question.refused AS refused_count,
    question.dont_know AS dont_know_count,
    question.skipped AS not_applicable_count
   FROM ( SELECT count(*) AS total,
            ARRAY[count(*) FILTER (WHERE r.c3 IS NULL), count(*) FILTER (WHERE r.c4 IS NULL)] AS m,
            ARRAY[0::bigint, 0::bigint] AS s,
            ARRAY[0::bigint, 0::bigint] AS r,
            ARRAY[0::bigint, 0::bigint] AS k
           FROM pgmiss_private.rows_1 r) counts,
    LATERAL UNNEST('{bmi,sex}'::text[], counts.m, counts.s, counts.r, counts.k) question(name, missing, skipped, refused, dont_know);
-- One row for each variable: how much of it is missing, and why.
-- variable: The variable.
-- observed_count: How many rows have it.
-- missing_count: How many rows to which it applies lack it.
-- missing_share: That, as a share of the rows to which it applies.
-- refused_count: How many of the missing were refused.
-- dont_know_count: How many of the missing were answered with don't know.
-- not_applicable_count: To how many rows it does not apply.

CREATE VIEW pgmiss.d_by_subject WITH (security_invoker=true) AS
 SELECT subject AS id,
    count(*) AS row_count,
    count(*) FILTER (WHERE NOT c3 IS NULL OR NOT c4 IS NULL) AS entry_count,
    sum((c3 IS NULL)::integer + (c4 IS NULL)::integer) AS missing_count,
    sum((c3 IS NULL)::integer + (c4 IS NULL)::integer)::double precision / NULLIF(sum(2), 0)::double precision AS missing_share,
    min("time") FILTER (WHERE NOT c3 IS NULL OR NOT c4 IS NULL) AS first_entry_at,
    max("time") FILTER (WHERE NOT c3 IS NULL OR NOT c4 IS NULL) AS last_entry_at
   FROM pgmiss_private.rows_1 r
  GROUP BY subject;
-- One row for each subject: how much is missing.
-- id: The subject.
-- row_count: How many rows there are. With a step, skipped periods count.
-- entry_count: How many of them have an answer.
-- missing_count: The sum of the rows' missing_count.
-- missing_share: That, as a share of the cells that apply.
-- first_entry_at: The time of its first answer.
-- last_entry_at: The time of its last answer.

CREATE VIEW pgmiss.d_cells WITH (security_invoker=true) AS
 SELECT r.subject AS id,
    r."time" AS day,
    cell.variable,
    cell.value,
    cell.value_text,
        CASE
            WHEN cell.conflict THEN 'conflict'::text
            WHEN NOT cell.empty THEN 'observed'::text
            WHEN NOT cell.gap THEN 'not applicable'::text
            WHEN cell.reason = 1 THEN 'refused'::text
            WHEN cell.reason = 2 THEN 'don''t know'::text
            WHEN cell.reason = 3 THEN 'suspect code'::text
            WHEN cell.reason = 4 THEN 'censored'::text
            ELSE COALESCE(origin.status, 'pending'::text)
        END AS status,
    origin.method,
        CASE
            WHEN origin.method IS NOT NULL THEN f.model_id
            ELSE NULL::bigint
        END AS model_id,
        CASE
            WHEN cell.gap THEN LEAST(cell.lower, cell.value + 0::double precision * cell.lower)
            ELSE NULL::double precision
        END AS lower,
        CASE
            WHEN cell.gap THEN GREATEST(cell.upper, cell.value + 0::double precision * cell.upper)
            ELSE NULL::double precision
        END AS upper,
        CASE
            WHEN cell.gap THEN cell.probability
            ELSE NULL::real
        END AS probability
   FROM pgmiss_private.rows_1 r
     LEFT JOIN ( SELECT fills_1.subject,
            fills_1."time",
            fills_1.model_id,
                CASE
                    WHEN fills_1.o3 IS NOT NULL THEN fills_1.f3
                    ELSE NULL::double precision
                END AS f3,
            fills_1.o3,
                CASE
                    WHEN fills_1.o4 IS NOT NULL THEN fills_1.f4
                    ELSE NULL::text
                END AS f4,
            fills_1.o4,
            fills_1.p4
           FROM pgmiss_private.fills_1) f ON f.subject = r.subject AND f."time" = r."time"
     LEFT JOIN pgmiss_private.bounds_1 b ON b.subject = r.subject AND b."time" = r."time"
     CROSS JOIN LATERAL ( VALUES ('bmi'::text,
                CASE
                    WHEN NOT r.x3 THEN COALESCE(r.c3, f.f3)
                    ELSE NULL::double precision
                END,NULL::text,r.c3 IS NULL AND NOT r.x3,r.x3,f.o3,NULL::real,r.c3 IS NULL,NULL::smallint,b.l3,b.u3), ('sex'::text,NULL::double precision,
                CASE
                    WHEN NOT r.x4 THEN COALESCE(r.c4, f.f4)
                    ELSE NULL::text
                END,r.c4 IS NULL AND NOT r.x4,r.x4,f.o4,f.p4,r.c4 IS NULL,NULL::smallint,NULL::double precision,NULL::double precision)) cell(variable, value, value_text, gap, conflict, code, probability, empty, reason, lower, upper)
     LEFT JOIN pgmiss_private.origin ON cell.gap AND origin.code = cell.code;
-- One row for each subject, time and variable: the value, and where it came from.
-- id: The subject.
-- day: The time of the row.
-- variable: The variable.
-- value: The value as a number: 1 or 0 for a boolean, and NULL for text. See value_text.
-- value_text: The level of a categorical or ordinal variable: its label, if it has one. NULL where the value is a chance of 1.
-- status: observed; imputed; refused, don't know, suspect code or censored, whose value is imputed too; or why there is no value: not applicable, not measured, blank unexplained, pending (until the next refresh, or for a role that cannot read all of the subject's rows), never observed, not yet known, beyond max gap, or conflict (rows disagree).
-- method: The method that made an imputed value.
-- model_id: The model that made an imputed value. See pgmiss.models.
-- lower: The low end of an imputed number's 90% interval, calibrated on hidden cells.
-- upper: The high end of that interval.
-- probability: The chance that an imputed category is right, calibrated on hidden cells.

CREATE VIEW pgmiss.d_draws WITH (security_invoker=true) AS
 SELECT k.draw,
    r.subject AS id,
    r."time" AS day,
        CASE
            WHEN NOT r.x3 THEN COALESCE(r.c3, f.f3)
            ELSE NULL::double precision
        END AS bmi,
    r.c3 IS NULL AND NOT r.x3 AND f.f3 IS NOT NULL AS bmi_imputed,
        CASE
            WHEN NOT r.x4 THEN COALESCE(r.c4, f.f4)
            ELSE NULL::text
        END AS sex,
    r.c4 IS NULL AND NOT r.x4 AND f.f4 IS NOT NULL AS sex_imputed,
    r.c5 AS note
   FROM pgmiss_private.rows_1 r
     CROSS JOIN pgmiss_private.drawn_1 k
     LEFT JOIN pgmiss_private.draws_1 f ON f.subject = r.subject AND f."time" = r."time" AND f.draw = k.draw;
-- One row for each draw, subject and time. Analyse each draw, and pool the results. Empty unless trained with draws.
-- draw: The imputation, from 1.
-- id: The subject.
-- day: The time of the row.
-- bmi: Continuous. Observed, or an estimate where bmi_imputed is true.
-- bmi_imputed: True where bmi is an estimate and was not observed.
-- sex: Categorical. Observed, or an estimate where sex_imputed is true.
-- sex_imputed: True where sex is an estimate and was not observed.
-- note: As in the source. Never filled, and never used to fill.

CREATE VIEW pgmiss.d_imputed WITH (security_invoker=true) AS
 SELECT r.subject AS id,
    r."time" AS day,
    r.v3 AS bmi,
    r.i3 AS bmi_imputed,
    r.v4 AS sex,
    r.i4 AS sex_imputed,
    s.c5 AS note
   FROM ( SELECT parts.stored,
            parts.subject,
            parts."time",
            parts.v3,
            parts.i3,
            parts.v4,
            parts.i4
           FROM ( SELECT true AS stored,
                    fills_1.subject,
                    fills_1."time",
                    fills_1.f3 AS v3,
                    fills_1.o3 IS NOT NULL AND fills_1.f3 IS NOT NULL AS i3,
                    fills_1.f4 AS v4,
                    fills_1.o4 IS NOT NULL AND fills_1.f4 IS NOT NULL AS i4
                   FROM pgmiss_private.fills_1
                UNION ALL
                 SELECT false,
                    r_1.subject,
                    r_1."time",
                        CASE
                            WHEN NOT r_1.x3 THEN COALESCE(r_1.c3, f.f3)
                            ELSE NULL::double precision
                        END AS "case",
                    r_1.c3 IS NULL AND NOT r_1.x3 AND f.f3 IS NOT NULL,
                        CASE
                            WHEN NOT r_1.x4 THEN COALESCE(r_1.c4, f.f4)
                            ELSE NULL::text
                        END AS "case",
                    r_1.c4 IS NULL AND NOT r_1.x4 AND f.f4 IS NOT NULL
                   FROM pgmiss_private.rows_1 r_1
                     LEFT JOIN ( SELECT fills_1.subject,
                            fills_1."time",
                            fills_1.model_id,
                                CASE
                                    WHEN fills_1.o3 IS NOT NULL THEN fills_1.f3
                                    ELSE NULL::double precision
                                END AS f3,
                            fills_1.o3,
                                CASE
                                    WHEN fills_1.o4 IS NOT NULL THEN fills_1.f4
                                    ELSE NULL::text
                                END AS f4,
                            fills_1.o4,
                            fills_1.p4
                           FROM pgmiss_private.fills_1) f ON f.subject = r_1.subject AND f."time" = r_1."time"
                  WHERE ( SELECT (EXISTS ( SELECT
                                   FROM pgmiss_private.whole_1)) AS "exists") AND ( SELECT NOT row_security_active('pgmiss_data.d'::regclass::oid) AND pgmiss_private.is_tracked(1, 'pgmiss_data.d'::regclass)) AND ( SELECT (EXISTS ( SELECT
                                   FROM pgmiss_private.changes_1)) AS "exists") AND (r_1.subject = ANY ((ARRAY( SELECT DISTINCT changes_1.subject
                           FROM pgmiss_private.changes_1))))
                UNION ALL
                 SELECT false,
                    r_1.subject,
                    r_1."time",
                        CASE
                            WHEN NOT r_1.x3 THEN COALESCE(r_1.c3, f.f3)
                            ELSE NULL::double precision
                        END AS "case",
                    r_1.c3 IS NULL AND NOT r_1.x3 AND f.f3 IS NOT NULL,
                        CASE
                            WHEN NOT r_1.x4 THEN COALESCE(r_1.c4, f.f4)
                            ELSE NULL::text
                        END AS "case",
                    r_1.c4 IS NULL AND NOT r_1.x4 AND f.f4 IS NOT NULL
                   FROM pgmiss_private.rows_1 r_1
                     LEFT JOIN ( SELECT fills_1.subject,
                            fills_1."time",
                            fills_1.model_id,
                                CASE
                                    WHEN fills_1.o3 IS NOT NULL THEN fills_1.f3
                                    ELSE NULL::double precision
                                END AS f3,
                            fills_1.o3,
                                CASE
                                    WHEN fills_1.o4 IS NOT NULL THEN fills_1.f4
                                    ELSE NULL::text
                                END AS f4,
                            fills_1.o4,
                            fills_1.p4
                           FROM pgmiss_private.fills_1) f ON f.subject = r_1.subject AND f."time" = r_1."time"
                  WHERE NOT (( SELECT (EXISTS ( SELECT
                                   FROM pgmiss_private.whole_1)) AS "exists") AND ( SELECT NOT row_security_active('pgmiss_data.d'::regclass::oid) AND pgmiss_private.is_tracked(1, 'pgmiss_data.d'::regclass)))) parts
          WHERE NOT parts.stored OR ( SELECT (EXISTS ( SELECT
                           FROM pgmiss_private.whole_1)) AS "exists") AND ( SELECT NOT row_security_active('pgmiss_data.d'::regclass::oid) AND pgmiss_private.is_tracked(1, 'pgmiss_data.d'::regclass)) AND (( SELECT NOT (EXISTS ( SELECT
                           FROM pgmiss_private.changes_1))) OR NOT (parts.subject IN ( SELECT DISTINCT changes_1.subject
                   FROM pgmiss_private.changes_1)))) r
     LEFT JOIN pgmiss_private.source_1 s ON s.subject = r.subject AND s."time" = r."time";
-- One row for each subject and time, with gaps filled. Each _imputed flag marks an estimate.
-- id: The subject.
-- day: The time of the row.
-- bmi: Continuous. Observed, or an estimate where bmi_imputed is true.
-- bmi_imputed: True where bmi is an estimate and was not observed.
-- sex: Categorical. Observed, or an estimate where sex_imputed is true.
-- sex_imputed: True where sex is an estimate and was not observed.
-- note: As in the source. Never filled, and never used to fill.

CREATE VIEW pgmiss.d_missingness WITH (security_invoker=true) AS
 SELECT subject AS id,
    "time" AS day,
    (c3 IS NULL)::integer + (c4 IS NULL)::integer AS missing_count,
    ((c3 IS NULL)::integer + (c4 IS NULL)::integer)::double precision / NULLIF(2, 0)::double precision AS missing_share,
    "time" - lag("time") OVER (PARTITION BY subject ORDER BY "time") AS time_since_previous,
    c3 IS NULL AS bmi_missing,
    c4 IS NULL AS sex_missing
   FROM pgmiss_private.rows_1 r;
-- One row for each subject and time: what was not observed. Needs no model.
-- id: The subject.
-- day: The time of the row.
-- missing_count: How many variables that apply were not observed, the outcome aside.
-- missing_share: missing_count over the number of those variables, from 0 to 1.
-- time_since_previous: The time since the subject's previous row. NULL on the first.
-- bmi_missing: True where bmi applies and was not observed.
-- sex_missing: True where sex applies and was not observed.

CREATE VIEW pgmiss.d_patterns WITH (security_invoker=true) AS
 SELECT concat_ws(', '::text, VARIADIC array_remove(ARRAY[
        CASE
            WHEN substr(pattern, 1, 1) = '1'::text THEN 'bmi'::text
            ELSE NULL::text
        END,
        CASE
            WHEN substr(pattern, 2, 1) = '1'::text THEN 'sex'::text
            ELSE NULL::text
        END], NULL::text)) AS missing,
    length(replace(pattern, '0'::text, ''::text)) AS missing_count,
    count(*) AS row_count,
    count(*)::double precision / sum(count(*)) OVER ()::double precision AS row_share,
    count(DISTINCT subject) AS subject_count
   FROM ( SELECT r_1.subject,
            array_to_string(ARRAY[
                CASE
                    WHEN r_1.c3 IS NULL THEN '1'::text
                    ELSE '0'::text
                END,
                CASE
                    WHEN r_1.c4 IS NULL THEN '1'::text
                    ELSE '0'::text
                END], ''::text) COLLATE "C" AS pattern
           FROM pgmiss_private.rows_1 r_1) r
  GROUP BY pattern
  ORDER BY (count(*)) DESC, pattern;
-- One row for each set of variables that are missing together, commonest first.
-- missing: The missing variables. Empty for complete rows.
-- missing_count: How many they are.
-- row_count: How many rows lack just these.
-- row_share: That, as a share of all rows.
-- subject_count: How many subjects have such a row.

CREATE TABLE pgmiss_data.d (
    id bigint,
    day bigint,
    bmi double precision,
    sex text,
    note text
);
CREATE UNIQUE INDEX d_pkey ON pgmiss_data.d USING btree (id, day);
CREATE TRIGGER pgmiss_delete AFTER DELETE ON pgmiss_data.d REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT EXECUTE FUNCTION pgmiss_private.log_changes('1'); -- enabled: A
CREATE TRIGGER pgmiss_insert AFTER INSERT ON pgmiss_data.d REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION pgmiss_private.log_changes('1'); -- enabled: A
CREATE TRIGGER pgmiss_replicate AFTER INSERT OR DELETE OR UPDATE ON pgmiss_data.d FOR EACH ROW EXECUTE FUNCTION pgmiss_private.log_changes('1'); -- enabled: R
CREATE TRIGGER pgmiss_truncate BEFORE TRUNCATE ON pgmiss_data.d FOR EACH STATEMENT EXECUTE FUNCTION pgmiss_private.log_changes('1'); -- enabled: A
CREATE TRIGGER pgmiss_update AFTER UPDATE ON pgmiss_data.d REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION pgmiss_private.log_changes('1'); -- enabled: A

CREATE TABLE pgmiss_private.bounds_1 (
    subject bigint,
    "time" bigint,
    l3 double precision,
    u3 double precision
) WITH (vacuum_truncate=false);
CREATE UNIQUE INDEX bounds_1_pkey ON pgmiss_private.bounds_1 USING btree (subject, "time");
CREATE POLICY visible_in_source ON pgmiss_private.bounds_1 FOR SELECT USING
    NOT pgmiss_private.is_restricted('source_1'::text) OR
CASE
    WHEN clock_timestamp() < (( SELECT clock_timestamp() + '00:00:00.03'::interval)) THEN (EXISTS ( SELECT
       FROM pgmiss_private.may_read_1(bounds_1.subject) may_read_1(may_read_1)))
    ELSE (subject IN ( SELECT pgmiss_private.may_read_1(NULL::bigint) AS may_read_1))
END;

CREATE TABLE pgmiss_private.changes_1 (
    subject bigint,
    entry bigint
) WITH (vacuum_truncate=false); -- replica identity full
CREATE POLICY visible_in_source ON pgmiss_private.changes_1 FOR SELECT USING
    NOT ( SELECT row_security_active('pgmiss_data.d'::regclass::oid) AS row_security_active);

CREATE TABLE pgmiss_private.drawn_1 (
    draw integer
) WITH (vacuum_truncate=false);
CREATE UNIQUE INDEX drawn_1_pkey ON pgmiss_private.drawn_1 USING btree (draw);

CREATE TABLE pgmiss_private.draws_1 (
    subject bigint,
    "time" bigint,
    draw integer,
    f3 double precision,
    f4 text
) WITH (vacuum_truncate=false);
CREATE UNIQUE INDEX draws_1_pkey ON pgmiss_private.draws_1 USING btree (subject, "time", draw);
CREATE POLICY visible_in_source ON pgmiss_private.draws_1 FOR SELECT USING
    NOT pgmiss_private.is_restricted('source_1'::text) OR
CASE
    WHEN clock_timestamp() < (( SELECT clock_timestamp() + '00:00:00.03'::interval)) THEN (EXISTS ( SELECT
       FROM pgmiss_private.may_read_1(draws_1.subject) may_read_1(may_read_1)))
    ELSE (subject IN ( SELECT pgmiss_private.may_read_1(NULL::bigint) AS may_read_1))
END;

CREATE TABLE pgmiss_private.fills_1 (
    subject bigint,
    "time" bigint,
    model_id bigint,
    f3 double precision,
    f4 text,
    p4 real,
    o3 smallint,
    o4 smallint
) WITH (vacuum_truncate=false);
CREATE UNIQUE INDEX fills_1_pkey ON pgmiss_private.fills_1 USING btree (subject, "time");
CREATE POLICY visible_in_source ON pgmiss_private.fills_1 FOR SELECT USING
    NOT pgmiss_private.is_restricted('source_1'::text) OR
CASE
    WHEN clock_timestamp() < (( SELECT clock_timestamp() + '00:00:00.03'::interval)) THEN (EXISTS ( SELECT
       FROM pgmiss_private.may_read_1(fills_1.subject) may_read_1(may_read_1)))
    ELSE (subject IN ( SELECT pgmiss_private.may_read_1(NULL::bigint) AS may_read_1))
END;

CREATE OR REPLACE FUNCTION pgmiss_private.may_read_1(bigint)
 RETURNS SETOF bigint
 LANGUAGE sql
 STABLE PARALLEL SAFE COST 1 ROWS 1
 SET jit TO 'off'
BEGIN ATOMIC
 SELECT readable_1.subject
    FROM pgmiss_private.readable_1
   WHERE ($1 IS NULL)
 UNION ALL
  SELECT readable_1.subject
    FROM pgmiss_private.readable_1
   WHERE (readable_1.subject = $1);
END;

CREATE VIEW pgmiss_private.readable_1 WITH (security_invoker=true) AS
 SELECT filled.subject
   FROM pgmiss_private.subjects_1 filled
     JOIN pgmiss_private.source_1 r ON r.subject = filled.subject
  WHERE true AND (r."time"::double precision > filled.last_time) IS NOT TRUE
  GROUP BY filled.subject, filled.hash
 HAVING sum(hashfloat8extended(hash_record_extended(ROW(r.c3, r.c4 COLLATE "C", r."time"), 1::bigint)::double precision, 1::bigint)) = filled.hash;

CREATE VIEW pgmiss_private.rows_1 WITH (security_invoker=true) AS
 SELECT subject,
    "time",
    c3,
    false AS x3,
    c4,
    false AS x4,
    c5,
    false AS x5
   FROM ( SELECT source_1.subject,
            source_1."time",
                CASE
                    WHEN source_1.c3 = 'NaN'::double precision THEN NULL::double precision
                    ELSE source_1.c3
                END AS c3,
                CASE
                    WHEN source_1.c4 = ''::text THEN NULL::text
                    ELSE source_1.c4
                END AS c4,
            source_1.c5
           FROM pgmiss_private.source_1) clean;

CREATE VIEW pgmiss_private.source_1 WITH (security_invoker=true) AS
 SELECT id AS subject,
    day AS "time",
    bmi AS c3,
    sex AS c4,
    note AS c5
   FROM pgmiss_data.d;

CREATE TABLE pgmiss_private.subjects_1 (
    subject bigint,
    hash numeric,
    last_time double precision,
    outcome text
) WITH (vacuum_truncate=false);
CREATE UNIQUE INDEX subjects_1_pkey ON pgmiss_private.subjects_1 USING btree (subject);
CREATE POLICY visible_in_source ON pgmiss_private.subjects_1 FOR SELECT USING
    true;

CREATE TABLE pgmiss_private.whole_1 (
    stands boolean
) WITH (vacuum_truncate=false);
CREATE UNIQUE INDEX whole_1_pkey ON pgmiss_private.whole_1 USING btree (stands);
