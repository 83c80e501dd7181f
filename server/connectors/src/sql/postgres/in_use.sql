-- Those of the relations named in $1 that another session is using. An index stands for its table.
-- A session whose statements this user may not see could be using any.
SELECT DISTINCT CAST(CAST(c.oid AS regclass) AS text)
FROM unnest(CAST($1 AS text[])) AS name
JOIN pg_class c ON c.oid = coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = to_regclass(name)), to_regclass(name))
WHERE EXISTS (
    SELECT FROM pg_stat_activity a
    WHERE a.datname = current_database() AND a.pid <> pg_backend_pid() AND a.usesysid IS NOT NULL AND (
        EXISTS (SELECT FROM pg_locks l WHERE l.pid = a.pid AND l.relation = c.oid)
        OR a.state IS NULL
        OR (a.application_name <> current_setting('application_name') AND a.state_change > now() - interval '5 minutes'
            AND lower(c.relname) = ANY (regexp_split_to_array(lower(a.query), '\W+')))
    )
)
