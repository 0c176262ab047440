-- pgmiss runs as a plain database owner. Its name is not pgmiss, or "$user" on the search path
-- would put the owner's own tables in the schema pgmiss.
\getenv password PGMISS_PASSWORD
create role health login createrole password :'password';
create database health owner health;
