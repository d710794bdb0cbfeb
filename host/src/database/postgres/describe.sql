-- Everything about the relation `wanted`, as one JSON document read from one snapshot.
target AS (
    SELECT c.oid, c.relkind, c.relnamespace, format('%I.%I', n.nspname, c.relname) AS name
    FROM wanted JOIN pg_namespace n ON n.nspname = wanted.schema
    JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = wanted.name AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
),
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
-- Each column's type, and then each type that a domain stands on.
types(attnum, oid, typmod) AS (
    SELECT attnum, atttypid, atttypmod FROM pg_attribute, target
    WHERE attrelid = target.oid AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, typbasetype, greatest(typmod, typtypmod) FROM types JOIN pg_type USING (oid) WHERE typtype = 'd'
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
    'sort', relkind,
    'hides_rows', row_security_active(target.oid),
    'has_foreign_rows', EXISTS (SELECT FROM pg_foreign_table WHERE ftrelid IN (SELECT oid FROM reached)),
    'unseen_operator_schema', (
        SELECT oprnamespace::regnamespace::text FROM keys JOIN pg_operator o ON o.oid = ANY (conpfeqop)
        WHERE incoming AND NOT pg_operator_is_visible(o.oid) LIMIT 1),
    'below', ARRAY(SELECT name FROM below JOIN names USING (oid) ORDER BY oid),
    'above', ARRAY(SELECT name FROM above JOIN names USING (oid) ORDER BY oid),
    'columns', ARRAY(
        SELECT json_build_object(
            'name', attname,
            'declared', format_type(atttypid, atttypmod),
            -- Objects that a user or an extension makes are numbered from 16384.
            'built_in', CASE WHEN t.oid < 16384 THEN format_type(t.oid, typmod) END,
            'is_string', typcategory IN ('S', 'E'),
            'restricted', typtype = 'e' OR EXISTS (
                SELECT FROM types layer JOIN pg_constraint ON contypid = layer.oid AND contype = 'c'
                WHERE layer.attnum = pg_attribute.attnum),
            'collation', (
                SELECT format('%s.%I', collnamespace::regnamespace, collname) FROM pg_collation c
                WHERE c.oid = attcollation AND NOT collisdeterministic),
            'nullable', NOT attnotnull,
            'generated', attgenerated <> '')
        FROM pg_attribute JOIN types USING (attnum) JOIN pg_type t ON t.oid = types.oid AND typtype <> 'd'
        WHERE attrelid = target.oid ORDER BY attnum),
    'indexes', ARRAY(
        SELECT json_build_object('unique', indisunique, 'primary', indisprimary, 'columns', ARRAY(
            SELECT attname FROM unnest(indkey) WITH ORDINALITY part(attnum, n) JOIN pg_attribute USING (attnum)
            WHERE attrelid = indrelid AND n <= indnkeyatts ORDER BY n))
        FROM pg_index JOIN pg_class i ON i.oid = indexrelid JOIN pg_am am ON am.oid = i.relam
        WHERE indrelid = target.oid AND indisvalid AND indpred IS NULL AND indexprs IS NULL
          AND amname IN ('btree', 'hash')
        ORDER BY NOT indisprimary, indnkeyatts, indexrelid),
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
    'triggers', ARRAY(SELECT to_json(triggers) FROM triggers ORDER BY name, event),
    'missing_grants', (
        SELECT json_object_agg(purpose, array_remove(ARRAY[
            CASE WHEN NOT has_schema_privilege(relnamespace, 'USAGE')
                THEN format('GRANT USAGE ON SCHEMA %s TO %I;', relnamespace::regnamespace, current_user) END,
            (SELECT 'GRANT ' || string_agg(privilege, ', ') || format(' ON %s TO %I;', target.name, current_user)
             FROM unnest(privileges::text[]) privilege
             WHERE NOT CASE privilege WHEN 'UPDATE' THEN has_any_column_privilege(target.oid, privilege)
                ELSE has_table_privilege(target.oid, privilege) END)], NULL))
        -- It takes UPDATE to lock a row.
        FROM (VALUES ('to_read', '{SELECT}'), ('to_update', '{SELECT,UPDATE}'), ('to_remove', '{SELECT,UPDATE,DELETE}'))
            AS needs(purpose, privileges)))
FROM target
