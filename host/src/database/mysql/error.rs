//! The driver's errors, each with its kind.

use mysql_async::{Error, ServerError};

use crate::model::{self, ErrorKind};

pub(super) const UNKNOWN_DATABASE: u16 = 1049;
pub(super) const DUPLICATE_COLUMN: u16 = 1060;
pub(super) const DUPLICATE_INDEX: u16 = 1061;
pub(super) const ROW_TOO_WIDE: u16 = 1118;
pub(super) const TABLE_DENIED: u16 = 1142;
pub(super) const NO_SUCH_TABLE: u16 = 1146;
pub(super) const NEEDS_PRIVILEGE: u16 = 1227;

/// An error that the server numbered. Its cause gives the number and the kind.
#[derive(Debug)]
struct Numbered {
    number: u16,
    message: String,
    cause: model::Error,
}

impl std::fmt::Display for Numbered {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Numbered {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.cause)
    }
}

/// Whether the server gave `error` one of these numbers.
pub(super) fn is(error: &anyhow::Error, numbers: &[u16]) -> bool {
    error.downcast_ref::<Numbered>().is_some_and(|numbered| numbers.contains(&numbered.number))
}

pub(super) fn from_driver(error: Error, place: &str) -> anyhow::Error {
    let Error::Server(ServerError { code, message, state }) = error else {
        let cause = anyhow::Error::new(error).root_cause().to_string();
        let outdated = cause.contains("UnsupportedCertVersion") || cause.contains("not valid for any names");
        let fix = if outdated { "; give the server a certificate with a subjectAltName" } else { "" };
        return ErrorKind::Unreachable.error(format!("cannot reach {place}: {cause}{fix}"));
    };
    let (kind, fix) = match (code, state.get(..2).unwrap_or_default()) {
        (1205 | 1213 | 3058 | 3572, _) => (ErrorKind::Locked, ""),
        // Statement timeouts, a killed statement, and limits on packets, locks and the binary log.
        (1969 | 3024 | 1317 | 1153 | 1206 | 1197 | 1038, _) => (ErrorKind::TooLarge, ""),
        (1062 | 1022 | 1586 | 1169, _) => (ErrorKind::Conflict, ""),
        // A row or a table changed, or an index went away.
        (1020 | 1412 | 1176, _) => (ErrorKind::Changed, ""),
        (1045 | 1698, _) => (ErrorKind::Refused, "; check the user and password in the database URL"),
        (UNKNOWN_DATABASE, _) => (ErrorKind::Config, "; check the end of the database URL"),
        (1044 | TABLE_DENIED | 1143 | NEEDS_PRIVILEGE | 1370 | 1130 | 3159, _) => (ErrorKind::Refused, ""),
        (1290 | 1792 | 1836, _) => (ErrorKind::Refused, ""),
        (1665, _) => (
            ErrorKind::Refused,
            " Set binlog_format to MIXED or ROW, or let this account do so for its own sessions: \
             grant it SESSION_VARIABLES_ADMIN on MySQL, or BINLOG ADMIN on MariaDB",
        ),
        // Too many connections, a shutdown, and a killed or expired connection.
        (1040 | 1203 | 1226 | 1053 | 1927 | 4031, _) | (_, "08") => (ErrorKind::Unreachable, ""),
        (1690, _) if message.contains("~(0)") || message.contains("~0") => {
            return ErrorKind::Rejected.error("a value has a character that its column's character set lacks");
        }
        // Faults of a value that have no state of their own: cutting, a missing default, character
        // sets, checks, partitions and a trigger's signal.
        (1265 | 1364 | 1366 | 1300 | 1977 | 3854 | 3988 | 3819 | 1526 | 1644 | 3643, _) | (_, "22" | "23") => {
            (ErrorKind::Rejected, "")
        }
        _ => (ErrorKind::Other, ""),
    };
    let cause = kind.error(format!("MySQL error {code}")).into();
    Numbered { number: code, message: message + fix, cause }.into()
}
