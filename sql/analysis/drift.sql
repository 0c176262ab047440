-- How the share of missing values has moved since training.

create or replace function pgmiss.drift(name text)
returns table (variable text, at_training float8, now float8, in_new_rows float8)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    d pgmiss_private.dataset := pgmiss_private.find_attached(name);
    total bigint;
    gaps bigint[];
begin
    execute format('select count(*), array[%s] from pgmiss_private.rows_%s r',
        (select string_agg(pgmiss_private.count_where(missing), ', ' order by place) from pgmiss_private.questions(d)), d.id)
    into total, gaps;
    return query
    select c.name, share, missing::float8 / nullif(total, 0),
        -- From the two counts, so it means little where old rows were rewritten.
        case when total >= m.row_count + 20 and added between 0 and total - m.row_count
            then added / (total - m.row_count) end
    from unnest(array(select v.name from pgmiss_private.variables_of(d.id) v), gaps) c (name, missing)
    left join pgmiss_private.model m on m.id = d.model_id,
    cast(m.parameters -> c.name ->> 'missing_share' as float8) share,
    cast(missing - round(share * m.row_count) as float8) added;
end $$;
comment on function pgmiss.drift is
    'Each variable''s missing share when the published model was trained, now, and in rows added since.';
