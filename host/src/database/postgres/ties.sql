-- All that ties the rows of `target` to other rows, tables or code, as one JSON document.
below(oid) AS (
    SELECT inhrelid FROM pg_inherits, target WHERE inhparent = target.oid
    UNION SELECT inhrelid FROM pg_inherits, below WHERE inhparent = below.oid
),
above(oid) AS (
    SELECT inhparent FROM pg_inherits, target WHERE inhrelid = target.oid
    UNION SELECT inhparent FROM pg_inherits, above WHERE inhrelid = above.oid
),
-- The relations that a statement on the table reaches.
reached(oid) AS (SELECT oid FROM target UNION SELECT below.oid FROM below, target WHERE target.relkind = 'p'),
names AS NOT MATERIALIZED (
    SELECT c.oid, json_build_array(n.nspname, c.relname) AS name
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
),
-- A key is copied to the partitions on both of its sides. Only the topmost copy is listed.
keys AS (
    SELECT k.*, true AS incoming FROM pg_constraint k
    WHERE k.contype = 'f' AND k.confrelid IN (SELECT oid FROM reached) AND NOT EXISTS (
        SELECT FROM pg_constraint whole WHERE whole.oid = k.conparentid AND whole.confrelid IN (SELECT oid FROM reached))
    UNION ALL
    SELECT k.*, false FROM pg_constraint k
    WHERE k.contype = 'f' AND k.conrelid = (SELECT oid FROM target) AND NOT EXISTS (
        SELECT FROM pg_constraint whole WHERE whole.oid = k.conparentid AND whole.conrelid = k.conrelid)
),
triggers(name, event, columns) AS (
    SELECT tgname, event, ARRAY(
        SELECT attname FROM pg_attribute WHERE attrelid = tgrelid AND attnum = ANY (tgattr) ORDER BY attname)
    FROM pg_trigger JOIN (VALUES (4, 'insert'), (8, 'delete'), (16, 'update')) events(flag, event) ON tgtype & flag > 0
    WHERE tgrelid IN (SELECT oid FROM reached) AND NOT tgisinternal AND tgenabled IN ('O', 'A')
    UNION
    SELECT rulename, CASE ev_type WHEN '2' THEN 'update' WHEN '3' THEN 'insert' ELSE 'delete' END, '{}'
    FROM pg_rewrite WHERE ev_class IN (SELECT oid FROM reached) AND ev_type <> '1' AND ev_enabled IN ('O', 'A')
)
SELECT json_build_object(
    'has_foreign_rows', EXISTS (SELECT FROM pg_foreign_table WHERE ftrelid IN (SELECT oid FROM reached)),
    'unseen_operator_schema', (
        SELECT oprnamespace::regnamespace::text FROM keys JOIN pg_operator o ON o.oid = ANY (conpfeqop)
        WHERE incoming AND NOT pg_operator_is_visible(o.oid) LIMIT 1),
    'below', ARRAY(SELECT name FROM below JOIN names USING (oid) ORDER BY oid),
    'above', ARRAY(SELECT name FROM above JOIN names USING (oid) ORDER BY oid),
    'expressions', json_build_object(
        'checks', ARRAY(
            SELECT pg_get_expr(conbin, conrelid) FROM pg_constraint
            WHERE conrelid = target.oid AND contype = 'c' ORDER BY conname),
        'unique', ARRAY(
            SELECT substring(pg_get_indexdef(indexrelid) FROM ' USING .*') FROM pg_index WHERE indrelid = target.oid
               AND (indisexclusion OR indisunique AND (indpred IS NOT NULL OR indexprs IS NOT NULL))),
        'generated', ARRAY(
            SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
            WHERE adrelid = target.oid AND attgenerated <> '' ORDER BY attnum)),
    'keys', ARRAY(
        SELECT json_build_object(
            'incoming', incoming,
            'child', (SELECT name FROM names WHERE oid = conrelid),
            'parent', (SELECT name FROM names WHERE oid = confrelid),
            'partition', CASE WHEN incoming AND confrelid <> target.oid THEN confrelid::bigint END,
            'on_delete', confdeltype,
            'columns', ARRAY(
                SELECT attname FROM unnest(conkey) WITH ORDINALITY part(attnum, n) JOIN pg_attribute USING (attnum)
                WHERE attrelid = conrelid ORDER BY n),
            'references', ARRAY(
                SELECT attname FROM unnest(confkey) WITH ORDINALITY part(attnum, n) JOIN pg_attribute USING (attnum)
                WHERE attrelid = confrelid ORDER BY n),
            -- By way of JSON, since servers before 15 have no such column.
            'cleared', ARRAY(
                SELECT attname FROM pg_attribute
                WHERE attrelid = conrelid AND to_jsonb(keys) -> 'confdelsetcols' @> to_jsonb(attnum) ORDER BY attnum))
        FROM keys ORDER BY conname, keys.oid),
    'triggers', ARRAY(SELECT to_json(triggers) FROM triggers ORDER BY name, event))
FROM target
