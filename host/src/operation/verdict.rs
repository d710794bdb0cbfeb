//! What a plugin's verdict comes to in a report.

use crate::model::{Reason, ReasonCode};
use crate::plugin::{Change, Hook, Verdict};

/// The changes with which the record proceeds, or the reason why it does not.
pub fn interpret(hook: &Hook, verdict: Verdict) -> Result<Vec<Change>, Reason> {
    let (code, message) = match verdict {
        Verdict::Proceed(changes) => return Ok(changes),
        Verdict::Keep { reason, unreadable: true } => (ReasonCode::Unreadable, reason),
        Verdict::Keep { reason, unreadable: false } => (ReasonCode::Plugin, reason),
        Verdict::Fail(cause) => (ReasonCode::PluginFailed, cause),
    };
    Err(code.because(format!("plugin {}: {message}", hook.name)))
}
