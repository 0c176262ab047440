-- The tables that hold a dataset's results. README.md says what each is for, and what its columns mean.

-- The tables that the dataset needs, without the columns that they have for each variable.
create or replace function pgmiss_private.table_definitions(d pgmiss_private.dataset)
returns table (part text, columns text, key text, setup text) language sql stable set search_path = pg_catalog, pg_temp as $$
    select part, columns, key, setup from (values
        ('fills', true, 'subject, "time", 0::bigint as model_id', 'subject, "time"', ''),
        ('bounds', true, 'subject, "time"', 'subject, "time"', ''),
        ('draws', true, 'subject, "time", 0 as draw', 'subject, "time", draw', ''),
        ('drawn', true, '0 as draw', 'draw', ''),
        ('whole', true, 'true as stands', 'stands', ''),
        ('subjects', true, 'subject, 0::numeric as hash, 0::float8 as last_time, null::text as outcome', 'subject', ''),
        -- Append-only and with no key, so that writers never wait for each other. The triggers take the subject from the first column.
        ('changes', d.loaded and pgmiss_private.first_column(pgmiss_private.source_of(d.id))
                = (select name from pgmiss_private.dataset_column where dataset_id = d.id and type = 'subject'),
            'subject', null, 'alter table {table} add entry bigint generated always as identity'),
        ('forecasts', d.kind = 'readings', 'subject, "time", 0::bigint as model_id, 0 as place, 0 as steps_ahead, 0 as periods_ahead, '
            '0::float8 as value, 0::float8 as lower, 0::float8 as upper', null, 'create index on {table} (subject)'),
        ('predictions', d.outcome is not null, 'subject, "time", 0::bigint as model_id, 0::float8 as value, 0::float8 as lower, '
            '0::float8 as upper, 0::real as probability, false as trained_on, false as latest, null::text as value_text, '
            'null::jsonb as probabilities', 'subject, "time"', 'create index on {table} (subject) where latest'),
        ('issued', d.outcome is not null, 'subject, "time", "time" as target_time, now() as issued_at, null::text as variable, '
            '0::bigint as model_id, 0::float8 as value, 0::float8 as lower, 0::float8 as upper, 0::real as probability, '
            'null::text as value_text, null::jsonb as probabilities, 0::float8 as last_time, 0::numeric as hash, null::text as retired',
            null, 'create index on {table} (subject, issued_at)')
    ) tables (part, needed, columns, key, setup) where needed
$$;

-- Make the tables and columns that are not there yet. The fills are wide because a long table, pivoted, is many
-- times slower to scan. The intervals have a table of their own so that NAME_imputed does not read them.
create or replace function pgmiss_private.build_tables(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    execute (select coalesce(string_agg(pgmiss_private.render(
            'create table {table} as select {columns} from pgmiss_private.rows_{id} with no data; '
                || case when key is null then '' else 'alter table {table} add primary key ({key}); ' end || setup,
            'id', d.id::text, 'key', key, 'table', pgmiss_private.object(part, d.id), 'columns', columns), ';'), '')
        from pgmiss_private.table_definitions(d) where pgmiss_private.relation(part, d.id) is null);
    execute (select coalesce(string_agg(statement, ';'), '') from (
        select format('alter table %s %s', pgmiss_private.object(part, d.id),
            string_agg(format('add %s %s', prefix || place, wanted.type), ', ' order by side, place, prefix)) as statement
        from pgmiss_private.columns(d.id) c, lateral (values
            ('fills', 1, 'f', filled_type, true), ('fills', 2, 'p', 'real', c.type = 'categorical'), ('fills', 3, 'o', 'smallint', true),
            ('bounds', 1, 'l', 'float8', storage = 'number'), ('bounds', 1, 'u', 'float8', storage = 'number'), ('draws', 1, 'f', filled_type, true)
        ) wanted (part, side, prefix, type, needed)
        where is_variable and needed and not exists (
            select from pg_attribute where attrelid = pgmiss_private.relation(part, d.id) and attname = (prefix || place)::name)
        group by part order by part desc) additions);
end $$;

-- The dataset's views and tables that exist, in an order in which they can be dropped.
create or replace function pgmiss_private.objects(d pgmiss_private.dataset)
returns table (relation regclass, is_view boolean) language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    views text[] := '{imputed,cells,draws,missingness,by_question,by_subject,by_period,patterns,predicted,issued,forecast}'::text[]
        || case when d.kind = 'readings' then '{dedup,dedup_cells,agreement}'::text[] end;
    parts text[] := '{fills,bounds,draws,drawn,whole,forecasts,predictions,issued,outcomes,changes,rows,merged,details,unmerged,readable,subjects,source}';
begin
    return query select listed.relation, (select relkind = 'v' from pg_class where oid = listed.relation)
    from unnest(array(select to_regclass(format('pgmiss.%I', d.name || '_' || suffix)) from unnest(views) suffix)
        || array(select pgmiss_private.relation(part, d.id) from unnest(parts) part)) listed (relation)
    where listed.relation is not null;
end $$;

-- The dataset's own functions, as a list for GRANT or DROP. NULL if it has none.
create or replace function pgmiss_private.own_functions(dataset_id integer)
returns text language sql stable set search_path = pg_catalog, pg_temp as $$
    select string_agg(to_regproc(pgmiss_private.object(part, dataset_id))::text, ', ') from unnest('{may_read,periods,visible}'::text[]) part
$$;
