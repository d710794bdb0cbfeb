//! Named steps of the protocol at which a test can make the process die, or the disk seem full.
//! A release build has none.

use std::io;

/// With `ROWVAULT_FAILPOINT=STEP:N:kill` or `STEP:N:full`, acts from the `N`th time that `STEP` is reached.
#[cfg(debug_assertions)]
pub fn reach(step: &str) -> io::Result<()> {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    static SETTING: LazyLock<String> = LazyLock::new(|| std::env::var("ROWVAULT_FAILPOINT").unwrap_or_default());
    static TIMES: AtomicU64 = AtomicU64::new(0);

    let Some(rest) = SETTING.strip_prefix(step).and_then(|rest| rest.strip_prefix(':')) else { return Ok(()) };
    match rest.split_once(':').and_then(|(from, action)| Some((from.parse::<u64>().ok()?, action))) {
        Some((from, _)) if TIMES.fetch_add(1, Relaxed) + 1 < from => Ok(()),
        Some((_, "full")) => Err(io::ErrorKind::StorageFull.into()),
        Some((_, "kill")) => std::process::exit(137),
        _ => Ok(()),
    }
}

#[cfg(not(debug_assertions))]
pub fn reach(_step: &str) -> io::Result<()> {
    Ok(())
}
