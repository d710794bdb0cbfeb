//! The driver's errors, sorted into kinds. An error's detail is left out, since it quotes rows.

use crate::model::ErrorKind;

pub fn classify(error: tokio_postgres::Error) -> anyhow::Error {
    let Some(refusal) = error.as_db_error() else {
        let lost = error.is_closed() || std::error::Error::source(&error).is_some_and(|e| e.is::<std::io::Error>());
        let (kind, what) = match lost {
            true => (ErrorKind::Unreachable, "the connection to PostgreSQL was lost"),
            false => (ErrorKind::Other, "the exchange with PostgreSQL failed"),
        };
        return kind.error(format!("{what}: {:#}", anyhow::Error::new(error)));
    };
    let code = refusal.code().code();
    let kind = match (code, code.get(..2).unwrap_or(code)) {
        ("55P03" | "40P01", _) => ErrorKind::Locked,
        ("40001", _) => ErrorKind::Changed,
        // A prepared statement's columns have changed their types.
        ("0A000", _) if refusal.routine() == Some("RevalidateCachedQuery") => ErrorKind::Changed,
        ("57014" | "25P04", _) | (_, "54") => ErrorKind::TooLarge,
        ("23505" | "23P01", _) => ErrorKind::Conflict,
        ("53300" | "25P03", _) | (_, "08" | "57") => ErrorKind::Unreachable,
        ("42501" | "25006" | "55000", _) => ErrorKind::Refused,
        (_, "22" | "23" | "27" | "44" | "P0") => ErrorKind::Rejected,
        (_, "42" | "3F") => ErrorKind::Config,
        // A trigger may raise any code that it likes.
        _ if refusal.routine() == Some("exec_stmt_raise") => ErrorKind::Rejected,
        _ => ErrorKind::Other,
    };
    match refusal.hint() {
        Some(hint) => kind.error(format!("{} ({hint})", refusal.message())),
        None => kind.error(refusal.message()),
    }
}

pub fn cannot_connect(server: &str, error: tokio_postgres::Error) -> anyhow::Error {
    let code = error.code().map(|code| code.code().to_owned());
    let cause = match error.as_db_error() {
        Some(refusal) => refusal.message().to_owned(),
        None => format!("{:#}", anyhow::Error::new(error)),
    };
    let (kind, fix) = match code.as_deref() {
        Some("28P01" | "28000") => (ErrorKind::Config, "check the user and password in the URL, and pg_hba.conf"),
        Some("3D000" | "42501") => (ErrorKind::Config, "check the database in the URL, and that the user may connect"),
        None if cause.contains("password missing") => (ErrorKind::Config, "give it in the URL or in PGPASSWORD"),
        None if cause.contains("UnsupportedCertVersion") => {
            (ErrorKind::Config, "give the server a certificate with a subjectAltName, or name its own as sslrootcert")
        }
        None if cause.contains("TLS") => (ErrorKind::Unreachable, "check sslmode and sslrootcert in the URL"),
        _ => (ErrorKind::Unreachable, "check that the server is running, and the host and port in the URL"),
    };
    kind.error(format!("cannot connect to PostgreSQL at {server}: {cause}; {fix}"))
}
