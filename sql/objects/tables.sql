-- The tables that hold a dataset's results. README.md says what each is for, and what its columns mean.

-- The tables that the dataset needs, without the columns that they have for each variable.
-- `keys` are selected from rows_ID, to get its types and collations.
create or replace function pgmiss_private.table_definitions(d pgmiss_private.dataset)
returns table (part text, keys text, additions text, index text) language sql stable set search_path = pg_catalog, pg_temp as $$
    select part, keys, additions, index from (values
        ('fills', true, 'subject, "time"', 'add model_id bigint, add primary key (subject, "time")', null),
        ('bounds', true, 'subject, "time"', 'add primary key (subject, "time")', null),
        ('draws', true, 'subject, "time"', 'add draw integer, add primary key (subject, "time", draw)', null),
        ('drawn', true, '', 'add draw integer primary key', null),
        ('whole', true, '', 'add stands boolean primary key', null),
        ('subjects', true, 'subject', 'add hash numeric, add last_time float8, add outcome text, add primary key (subject)', null),
        -- Append-only and with no key, so that writers never wait for each other. The triggers take the subject from the first column.
        ('changes', d.loaded and pgmiss_private.first_column(pgmiss_private.source_of(d.id))
                = (select name from pgmiss_private.dataset_column where dataset_id = d.id and type = 'subject'),
            'subject', 'add entry bigint generated always as identity', null),
        ('forecasts', d.kind = 'readings', 'subject, "time"',
            'add model_id bigint, add place integer, add steps_ahead integer, add periods_ahead integer, '
            'add value float8, add lower float8, add upper float8', '(subject)'),
        ('predictions', d.outcome is not null, 'subject, "time"',
            'add model_id bigint, add value float8, add lower float8, add upper float8, add probability real, add trained_on boolean, '
            'add latest boolean, add value_text text, add probabilities jsonb, add primary key (subject, "time")', '(subject) where latest'),
        ('issued', d.outcome is not null, 'subject, "time", "time" as target_time',
            'add issued_at timestamptz, add variable text, add model_id bigint, add value float8, add lower float8, add upper float8, '
            'add probability real, add value_text text, add probabilities jsonb, add last_time float8, add hash numeric, add retired text',
            '(subject, issued_at)')
    ) tables (part, needed, keys, additions, index) where needed
$$;

-- Make the tables and columns that are not there yet. The fills are wide because a long table, pivoted, is many
-- times slower to scan. The intervals have a table of their own so that NAME_imputed does not read them.
create or replace function pgmiss_private.build_tables(d pgmiss_private.dataset)
returns void language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    perform pgmiss_private.run(pgmiss_private.render_for(d,
            'create table {table} as select {keys} from pgmiss_private.rows_{id} with no data; alter table {table} {additions}',
            'table', name, 'keys', keys, 'additions', additions)),
        pgmiss_private.run('create index on ' || name || index)
    from pgmiss_private.table_definitions(d), pgmiss_private.object(part, d.id) name where to_regclass(name) is null;
    perform pgmiss_private.run(format('alter table %s %s', pgmiss_private.object(part, d.id),
        string_agg(format('add %s %s', prefix || place, wanted.type), ', ' order by side, place, prefix)))
    from pgmiss_private.columns(d.id) c, lateral (values
        ('fills', 1, 'f', filled_type, true), ('fills', 2, 'p', 'real', c.type = 'categorical'), ('fills', 3, 'o', 'smallint', true),
        ('bounds', 1, 'l', 'float8', storage = 'number'), ('bounds', 1, 'u', 'float8', storage = 'number'), ('draws', 1, 'f', filled_type, true)
    ) wanted (part, side, prefix, type, needed)
    where is_variable and needed and not exists (
        select from pg_attribute where attrelid = pgmiss_private.relation(part, d.id) and attname = (prefix || place)::name)
    group by part order by part desc;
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
