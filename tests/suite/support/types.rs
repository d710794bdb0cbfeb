//! Each database's column types, with the values that are hardest to copy.

use super::Database;

/// A type as it stands in `CREATE TABLE`, and literals of it.
pub type ColumnType = (&'static str, &'static [&'static str]);

impl Database {
    /// Run [`Self::type_setup`] first.
    pub fn column_types(self) -> &'static [ColumnType] {
        self.pick(SQLITE, POSTGRES, MYSQL)
    }

    pub fn type_setup(self) -> &'static str {
        self.pick(
            "PRAGMA encoding = 'UTF-8'",
            "CREATE TYPE mood AS ENUM ('glad', 'so, so', ''); CREATE DOMAIN price AS numeric(8, 2) CHECK (VALUE >= 0);
             CREATE TYPE pair AS (weight float8, label text); CREATE TYPE float_range AS RANGE (subtype = float8)",
            "SET sql_mode = 'ANSI_QUOTES,PIPES_AS_CONCAT,STRICT_ALL_TABLES,ALLOW_INVALID_DATES'",
        )
    }
}

const ANY_CLASS: &[&str] = &[
    "1",
    "1.0",
    "0.1",
    "-0.0",
    "9e999",
    "5e-324",
    "9223372036854775807",
    "-9223372036854775808",
    "'1'",
    "'1.50'",
    "'007'",
    "''",
    "'NULL'",
    r"'\N'",
    r"'a' || char(9, 10, 0, 13) || '\'",
    "'😀 größe'",
    "CAST(x'e9' AS TEXT)",
    "x''",
    "x'00ff31'",
    "'2020-05-05T13:00:00.000001+02:00'",
    r#"'{"w":2.0}'"#,
];

const SQLITE: &[ColumnType] = &[
    ("", ANY_CLASS),
    ("INTEGER", ANY_CLASS),
    ("REAL", ANY_CLASS),
    ("TEXT", ANY_CLASS),
    ("TEXT COLLATE NOCASE", ANY_CLASS),
    ("VARCHAR(3)", ANY_CLASS),
    ("BLOB", ANY_CLASS),
    ("DECIMAL(10, 2)", ANY_CLASS),
    ("BOOLEAN", ANY_CLASS),
    ("DATETIME", ANY_CLASS),
    ("JSON", ANY_CLASS),
];

const POSTGRES: &[ColumnType] = &[
    ("text", &["''", "'NULL'", r"'\N'", r"E'a\t\n\r\\'", "'😀 größe'", "' a '", r#"'"{,}'"#]),
    ("varchar(5)", &["''", "'ab   '"]),
    ("char(4)", &["''", "'a'", "'ääää'"]),
    (r#""char""#, &["'a'"]),
    ("name", &["'pg'"]),
    ("bytea", &["''", r"'\x00e9ff5c'"]),
    ("boolean", &["true", "false"]),
    ("smallint", &["-32768"]),
    ("bigint", &["9223372036854775807", "'-9223372036854775808'"]),
    ("real", &["0.1", "'-0'", "'NaN'", "'-Infinity'", "'1e-45'"]),
    ("float8", &["0.1", "'-0'", "'NaN'", "'Infinity'", "'5e-324'", "0.30000000000000004"]),
    ("numeric", &["1.50", "1.5", "'NaN'", "123456789012345678901234567890123456789012345", "1e-40"]),
    ("numeric(10, 3)", &["1.5", "-9999999.999"]),
    ("money", &["12.34", "-0.01"]),
    ("date", &["'infinity'", "'0044-03-15 BC'", "'5874897-12-31'", "'2020-02-29'"]),
    ("timestamp", &["'infinity'", "'-infinity'", "'0044-03-15 12:00 BC'", "'2020-05-05 18:00:00.000001'"]),
    ("timestamptz", &["'infinity'", "'1800-01-01 00:00 Europe/Amsterdam'", "'2020-10-25 02:30:00.999999+02'"]),
    ("time", &["'24:00'", "'00:00:00.000001'"]),
    ("timetz", &["'12:00+05:45'"]),
    ("interval", &["'1 mon -1 day 0.000001 s'", "'24 hours'", "'1 day'"]),
    ("json", &[r#"'{"w":2.0, "w" : 1}'"#, "'null'", r#"'"\u0000"'"#]),
    ("jsonb", &[r#"'{"w":2.0}'"#, "'null'", "'[]'"]),
    ("uuid", &["'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'"]),
    ("inet", &["'10.1.2.3/8'", "'::1'"]),
    ("macaddr", &["'08:00:2b:01:02:03'"]),
    ("bit(3)", &["B'010'"]),
    ("varbit", &["B''", "B'0001'"]),
    ("int[]", &["'{{1,2},{3,NULL}}'", "'{}'", "'[0:1]={7,8}'"]),
    ("text[]", &[r#"'{"NULL",NULL,"","a,b"}'"#]),
    ("int4range", &["'empty'", "'[1,5]'", "'(,)'"]),
    ("tstzrange", &["'[2020-01-01,infinity)'"]),
    ("tsvector", &["'a:1 fat:2B'"]),
    ("point", &["'(0.1,-0)'"]),
    ("polygon", &["'((0,0),(1,0.30000000000000004),(1,0))'"]),
    ("mood", &["'so, so'", "''"]),
    ("mood[]", &[r#"'{glad,"so, so"}'"#]),
    ("price", &["1.5", "0"]),
    ("pair", &["ROW(0.30000000000000004, 'a \"b\"')", "ROW(NULL, NULL)", "ROW('NaN', '')"]),
    ("float_range", &["'[0.1,0.30000000000000004)'"]),
];

const MYSQL: &[ColumnType] = &[
    ("TEXT CHARACTER SET utf8mb4", &["''", "'NULL'", r"'\\N'", r"'a\t\n\r\0\\'", "'😀 größe'", "' a '"]),
    ("VARCHAR(5) CHARACTER SET latin1", &["x'e9'", "x'81'", "'ab   '"]),
    ("VARCHAR(5) CHARACTER SET utf16", &["'😀'"]),
    ("CHAR(4)", &["''", "' a'"]),
    ("BINARY(3)", &["x'00'", "x'e9ff20'"]),
    ("VARBINARY(8)", &["''", "x'2000'"]),
    ("BLOB", &["''", "x'00e9ff5c'"]),
    ("BOOLEAN", &["0", "1", "-128"]),
    ("BIGINT", &["9223372036854775807", "-9223372036854775808"]),
    ("BIGINT UNSIGNED", &["18446744073709551615", "0"]),
    ("INT(5) ZEROFILL", &["42"]),
    ("FLOAT", &["0.1", "16777215", "1.17549435e-38", "1.2345678"]),
    ("DOUBLE", &["0.1", "-0e0", "5e-324", "0.30000000000000004e0", "1.7976931348623157e308"]),
    ("DECIMAL(65, 20)", &["1.50", "123456789012345678901234567890123456789012345", "-0.00000000000000000001"]),
    ("BIT(3)", &["b'010'", "b'0'"]),
    ("BIT(64)", &["18446744073709551615"]),
    ("DATE", &["'0000-00-00'", "'2020-00-15'", "'2021-02-30'", "'9999-12-31'"]),
    ("DATETIME(6)", &["'0000-00-00 00:00:00'", "'2020-05-05 18:00:00.000001'"]),
    ("TIMESTAMP(6) NULL", &["'0000-00-00 00:00:00'", "'2020-10-25 00:30:00.999999'"]),
    ("TIME(6)", &["'-838:59:59'", "'-00:00:00.000001'"]),
    ("YEAR", &["0", "2155"]),
    ("JSON", &[r#"'{"w":2.0}'"#, "'null'", "'[]'"]),
    ("ENUM('2', '1', '', 'so, so')", &["'1'", "''", "'so, so'"]),
    ("SET('b', 'a')", &["''", "'a,b'"]),
    (
        "GEOMETRY",
        &["ST_GeomFromText('POINT(0.1 0.30000000000000004)')", "ST_GeomFromText('LINESTRING(0 0, 1 1)', 3857)"],
    ),
];
