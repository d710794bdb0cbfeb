//! Write plugins for rowvault: WebAssembly components that decide which records are archived, how
//! they are changed on the way, and whether they may be destroyed.
//!
//! A plugin is a struct of its settings, an implementation of [`Plugin`], and one [`export!`]:
//!
//! ```
//! use rowvault_sdk::{Plugin, Record, Result, Verdict};
//!
//! #[derive(serde::Deserialize)]
//! struct SmallOrders {
//!     below: f64,
//! }
//!
//! impl Plugin for SmallOrders {
//!     fn select(&self, order: &Record) -> Result<Verdict> {
//!         Ok(Verdict::take_if(order.get::<f64>("total")? < self.below))
//!     }
//! }
//! rowvault_sdk::export!(SmallOrders);
//!
//! // It runs natively too, for tests.
//! use rowvault_sdk::testing::{Hook, json};
//! use rowvault_sdk::{Column, Context, Kind, Stage, Table};
//!
//! let orders = Table::new("order", [Column::new("total", Kind::Decimal)]);
//! let hook = Hook::<SmallOrders>::plan(&Context::new(Stage::Select, orders), json!({ "below": 10 }))?;
//! assert_eq!(hook.judge(json!({ "total": "9.50" }))?, Verdict::Proceed);
//! # Ok::<(), rowvault_sdk::Error>(())
//! ```
//!
//! - To read fewer columns, read related rows or let the database do the filtering, see [`Plan`].
//! - To change values as they are archived, see [`Changes`].
//! - To ask a service, see [`http`].
//! - For the types that a value can be read as, see [`FromValue`].

#[doc(hidden)]
pub mod columnar;
mod condition;
mod context;
#[cfg(target_family = "wasm")]
#[doc(hidden)]
pub mod guest;
pub mod http;
mod plan;
mod record;
mod run;
mod settings;
#[doc(hidden)]
pub mod source;
pub mod testing;
mod time;
mod value;

use std::borrow::Cow;

pub use condition::{Comparison, Condition, Literal, Position, Test};
pub use context::{Column, Context, Kind, Stage, Table};
pub use jiff;
pub use plan::Plan;
pub use record::{Changes, Record, Row};
#[cfg(feature = "decimal")]
pub use rust_decimal::Decimal;
pub use time::{parse_duration, parse_time, parse_wall_time};
pub use value::{FromValue, Json, Value, is_number};

/// Any error or message. Its text goes into reports and logs, so leave the record's values out.
pub type Error = Box<dyn std::error::Error>;
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A plugin, made from the keys of its entry in a rule. A key that it has no field for is refused.
///
/// An error or a panic in a hook leaves the record where it is, with the message in the report. A
/// hook may see a record more than once. Write only the hooks that you need: listing the plugin
/// under any other is an error in the configuration.
#[allow(unused_variables)]
pub trait Plugin: serde::de::DeserializeOwned {
    /// Checks the settings and says what the hook needs, before any record is seen. What it works
    /// out can be kept in fields marked `#[serde(skip)]`.
    fn plan(&mut self, context: &Context) -> Result<Plan> {
        Ok(Plan::new(context).read(context.table.columns.iter().map(|column| &column.name)))
    }

    /// Whether a candidate is to be archived.
    fn select(&self, record: &Record) -> Result<Verdict> {
        #[cfg(target_family = "wasm")]
        guest::lacks::select();
        Err("it has no select hook".into())
    }

    /// Whether a record that is about to move may, and with which values changed.
    fn archive(&self, record: &Record, changes: &mut Changes) -> Result<Verdict> {
        #[cfg(target_family = "wasm")]
        guest::lacks::archive();
        Err("it has no archive hook".into())
    }

    /// Whether a record that is about to be destroyed may be.
    fn destroy(&self, record: &Record) -> Result<Verdict> {
        #[cfg(target_family = "wasm")]
        guest::lacks::destroy();
        Err("it has no destroy hook".into())
    }
}

/// What happens to a record. A report counts records by reason, so leave their values out of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Proceed,
    Keep(Cow<'static, str>),
    /// Keep, because a value that decides the matter cannot be read.
    Unreadable(Cow<'static, str>),
}

impl Verdict {
    #[inline]
    pub fn take_if(wanted: bool) -> Self {
        if wanted { Self::Proceed } else { Self::keep("not selected") }
    }

    #[inline]
    pub fn keep(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::Keep(reason.into())
    }

    #[inline]
    pub fn unreadable(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::Unreadable(reason.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Debug,
    Info,
    Warn,
}

/// Writes a line to the host's log, or to standard error in a native test.
pub fn log(level: Level, message: impl std::fmt::Display) {
    #[cfg(target_family = "wasm")]
    guest::log(level, &message.to_string());
    #[cfg(not(target_family = "wasm"))]
    eprintln!("{level:?}: {message}");
}

/// How long the current call has taken, which the plugin's `timeout` limits. One call covers a
/// whole batch of records.
pub fn elapsed() -> std::time::Duration {
    #[cfg(target_family = "wasm")]
    return guest::elapsed();
    #[cfg(not(target_family = "wasm"))]
    testing::BEGAN.get().elapsed()
}

/// Makes a [`Plugin`] the one that its crate exports.
#[macro_export]
macro_rules! export {
    ($plugin:ty) => {
        #[cfg(target_family = "wasm")]
        const _: () = {
            struct RowvaultPackage;
            impl $crate::guest::Package for RowvaultPackage {
                type Plugin = $plugin;
                const VERSION: &str = env!("CARGO_PKG_VERSION");
            }
            type RowvaultExport = $crate::guest::Exported<RowvaultPackage>;
    $crate::guest::wit::export_world!(RowvaultExport with_types_in $crate::guest::wit);
        };
        // A native build has no exports, and would otherwise call the plugin dead code.
        const _: () = {
            let _ = <$plugin as $crate::Plugin>::plan;
        };
    };
}
