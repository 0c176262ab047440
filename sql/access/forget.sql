-- Removing one subject from everything that pgmiss stores.

-- A hash of a subject's id, by which a model records whom it learned from.
create or replace function pgmiss_private.subject_key(subject text)
returns bigint language sql immutable parallel safe as $$
    -- So that 7.0 and 7 are one.
    select ('x' || left(encode(sha256(convert_to(regexp_replace(subject, '^(-?\d+)\.0+$', '\1'), 'UTF8')), 'hex'), 16))::bit(64)::bigint
$$;

-- Erase the state of each model that learned from the subject, and give their number. The last published one
-- keeps its row: the fills refer to it, and the next train repeats its method.
create or replace function pgmiss_private.erase_models(d pgmiss_private.dataset, subject text)
returns bigint language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    erased bigint;
begin
    update pgmiss_private.model set state = '', state_sha256 = sha256(''), subject_keys = '{}'
    where dataset_id = d.id and (pgmiss_private.subject_key(subject) = any (subject_keys) or subject_keys is null);
    get diagnostics erased = row_count;
    delete from pgmiss_private.model m
    where dataset_id = d.id and octet_length(state) = 0 and id not in (coalesce(d.model_id, 0), coalesce(d.predictor_id, 0))
        and (published_at < (select max(published_at) from pgmiss_private.model later
            where (later.dataset_id, later.is_predictor) = (m.dataset_id, m.is_predictor))) is not false;
    return erased;
end $$;

-- Each table that has rows of subjects, with its column of them. The loaded table comes first, since
-- its triggers write to the logs.
create or replace function pgmiss_private.subject_tables(d pgmiss_private.dataset, key text)
returns table (relation regclass, name text) language sql stable set search_path = pg_catalog, pg_temp as $$
    -- A key that was renamed is found by its place: load puts it first.
    select source, (select name from pgmiss_private.relation_columns(source) order by name = key desc, number limit 1)
    from coalesce(pgmiss_private.source_of(d.id), to_regclass(d.source_name)) source where d.loaded and source is not null
    union all
    select relation, 'subject' from pgmiss_private.objects(d)
    where not is_view and 'subject' in (select name from pgmiss_private.relation_columns(relation))
$$;

create or replace function pgmiss.forget(dataset text, subject text)
returns text language plpgsql set search_path = pg_catalog, pg_temp set row_security = off as $$
#variable_conflict use_variable
declare
    d pgmiss_private.dataset := pgmiss_private.lock(dataset);
    key pgmiss_private.dataset_column := (select c from pgmiss_private.dataset_column c where c.dataset_id = d.id and c.type = 'subject');
    outcomes regclass := pgmiss_private.loaded_outcomes(d);
    t record;
    removed bigint := 0;
    deleted bigint;
    erased bigint;
    remains boolean := false;
begin
    perform pgmiss_private.fail('invalid', 'The subject is empty.', 'Give its id.') where (subject <> '') is not true;
    begin
        execute format('select %L::%s::text', subject, coalesce(pgmiss_private.source_type(d.id, 'subject'),
            case key.storage when 'number' then 'numeric' else 'text' end::regtype)) into subject;
    exception when data_exception then
        perform pgmiss_private.fail('invalid', format('The subject does not fit the column "%s".', key.name), 'Give one of its ids.');
    end;
    for t in select * from pgmiss_private.subject_tables(d, key.name) loop
        execute format('delete from %s where %I = %L', t.relation, t.name, subject);
        get diagnostics deleted = row_count;
        removed := removed + deleted;
        if deleted > 0 then
            -- The planner's statistics list common values.
            execute format('analyze %s', t.relation);
        end if;
    end loop;
    if outcomes is not null then
        execute pgmiss_private.render($sql$
            delete from {outcomes} where case when $2 and pgmiss_private.is_number({ids:ident}) then trim_scale({ids:ident}::numeric)::text = $1
                else {ids:ident} = $1 or ($3 and lower({ids:ident}) = $1) end $sql$,
            'outcomes', outcomes::text, 'ids', pgmiss_private.first_column(outcomes))
        using subject, key.storage = 'number', key.storage = 'other';
        execute format('analyze %s', outcomes);
    end if;
    -- A row that could not be split has no known subject, so it is deleted if it has the id as a word.
    delete from pgmiss_private.skipped_row s where s.dataset_id = d.id and case when s.subject is not null
        then pgmiss_private.subject_key(s.subject) = pgmiss_private.subject_key(subject)
        else s.content::text ~ format('(^|[^[:alnum:]])%s($|[^[:alnum:]])', regexp_replace(subject, '([^[:alnum:]])', '\\\1', 'g')) end;
    analyze pgmiss_private.skipped_row;
    update pgmiss_private.job j set error = 'The error named a subject, and was removed when one was forgotten.'
    where j.dataset_id = d.id and strpos(j.error, subject) > 0;
    erased := pgmiss_private.erase_models(d, subject);
    -- A job that has read the subject can then no longer publish.
    update pgmiss_private.dataset known set revision = known.revision + 1 where known.id = d.id;
    if not d.loaded and pgmiss_private.source_of(d.id) is not null then
        execute format('select exists (select from pgmiss_private.source_%s where subject = %L)', d.id, subject) into remains;
    end if;
    return concat_ws(' ', format('Deleted %s stored row%s, and erased %s model%s.', removed, case when removed <> 1 then 's' end, erased, case when erased <> 1 then 's' end),
        case when erased > 0 then format('The other subjects keep their fills. For new ones, run: pgmiss train %s.', dataset) end,
        case when not d.loaded then format('The source, %s, is yours to clean.', coalesce(pgmiss_private.source_of(d.id)::text, d.source_name)) end,
        case when remains then 'It still has this subject, whom the views show and a train would learn again: delete those rows, and forget once more.' end,
        case when d.outcome ? 'table' and outcomes is null then format('So is the table of outcomes, %s.', d.outcome ->> 'table') end);
end $$;
comment on function pgmiss.forget(text, text) is
    'Remove a subject from the tables, fills, forecasts and models of a dataset. An attached source is yours to clean.';

create or replace function pgmiss.forget(dataset text, subject numeric)
returns text language sql as $$ select pgmiss.forget(dataset, trim_scale(subject)::text) $$;

create or replace function pgmiss.forget(dataset text, subject uuid)
returns text language sql as $$ select pgmiss.forget(dataset, subject::text) $$;
