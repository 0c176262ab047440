-- First in an install or upgrade: drop the functions of the release before, so that the files of
-- sql/ may rename one, or change its arguments, with no migration. after.sql restores their grants.

create temp view pgmiss_routine as
select p.oid, p.oid::regprocedure::text as signature, nspname, proname, prokind, proowner, proacl, p.xmin as version
from pg_proc p join pg_namespace n on n.oid = pronamespace
-- A dataset's own functions end in its id. The public schema may hold a function of the user's.
where (nspname = 'pgmiss_private' and proname !~ '_\d+$') or (nspname = 'pgmiss' and proname ~ '^(_.*|{public_functions})$');
create temp table pgmiss_old_routine as table pg_temp.pgmiss_routine;

create function pg_temp.pgmiss_drop_if_unused(signature text) returns void language plpgsql as $$
begin
    execute 'drop routine ' || signature;
exception when dependent_objects_still_exist then
    -- A view, policy or trigger calls it. It is replaced in place, or dropped once nothing does.
end $$;
-- Aggregates first, since they depend on functions.
select count(pg_temp.pgmiss_drop_if_unused(signature)) from (select * from pg_temp.pgmiss_old_routine order by prokind <> 'a') old;
