-- Last in an install or upgrade: rebuild each dataset's views, and settle who may run each function.

select pgmiss_private.build(id) from pgmiss_private.dataset where pgmiss_private.source_of(id) is not null;

-- The functions that were in use before the rebuild, and that no file has defined again.
select pg_temp.pgmiss_drop_if_unused(old.signature)
from pg_temp.pgmiss_old_routine old join pg_temp.pgmiss_routine using (oid, version) order by old.prokind <> 'a';

-- PostgreSQL lets everyone run a new function.
revoke all on all routines in schema pgmiss, pgmiss_private from public;
-- A role that may read every table needs no grant_read, only what any dataset's views and policies call.
grant execute on function pgmiss_private.is_restricted, pgmiss_private.is_tracked to pg_read_all_data;

do $$
declare
    statement text;
begin
    for statement in
        -- A function whose arguments changed is known by its name.
        with remade as (
            select new.signature, new.proowner, new.proacl as defaults, old.proacl as earlier
            from pg_temp.pgmiss_routine new join pg_temp.pgmiss_old_routine old using (nspname, proname)
            where new.oid <> old.oid and (new.oid = to_regprocedure(old.signature)) is not false
        ), changes (step, statement) as (
            select 1, format('alter routine %s owner to %s', signature, pgmiss_private.installer())
            from pg_temp.pgmiss_routine where proowner <> pgmiss_private.installer()
            union
            -- Default privileges must not bring back what was revoked.
            select 2, format('revoke all on routine %s from %s', signature, grantee::regrole)
            from remade, aclexplode(defaults) where grantee not in (proowner, pgmiss_private.installer())
            union
            select 3, format('grant execute on routine %s to %s %s', signature, grantee::regrole, case when is_grantable then 'with grant option' end)
            from remade, aclexplode(earlier) where grantee not in (0, pgmiss_private.installer())
            union
            -- Readers, who could call value_at, get the functions that are new.
            select 4, format('grant execute on function %s to %s', pgmiss_private.reader_functions(), grantee::regrole)
            from pg_temp.pgmiss_old_routine, aclexplode(proacl) where proname = 'value_at' and grantee <> 0
        ) select changes.statement from changes order by step
    loop
        execute statement;
    end loop;
end $$;

drop table pg_temp.pgmiss_old_routine;
drop view pg_temp.pgmiss_routine;
drop function pg_temp.pgmiss_drop_if_unused;
