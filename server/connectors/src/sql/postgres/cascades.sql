-- The foreign keys that act when a row of the table $1 is deleted. For each: its table, its columns,
-- the columns that they refer to under the alias $2, and whether it deletes rows too.
SELECT CAST(CAST(k.conrelid AS regclass) AS text),
    string_agg(format('child.%I', own.attname), ', ' ORDER BY pair.place),
    string_agg(format('%s.%I', CAST($2 AS text), referenced.attname), ', ' ORDER BY pair.place),
    k.confdeltype = 'c'
FROM pg_constraint k, unnest(k.conkey, k.confkey) WITH ORDINALITY AS pair (own, referenced, place),
    pg_attribute own, pg_attribute referenced
WHERE k.confrelid = to_regclass($1) AND k.confdeltype IN ('c', 'n', 'd') AND k.conparentid = 0
    AND (own.attrelid, own.attnum) = (k.conrelid, pair.own)
    AND (referenced.attrelid, referenced.attnum) = (k.confrelid, pair.referenced)
GROUP BY k.oid, k.conrelid, k.confdeltype
