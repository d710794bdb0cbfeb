//! This crate's own files, which `rowvault plugin new` writes beside a new plugin. A plugin then
//! builds with no checkout and no registry copy, against the very SDK that its host was built with.

macro_rules! files {
    ($($path:literal),+) => { &[$(($path, include_str!(concat!("../", $path)))),+] };
}

pub const FILES: &[(&str, &str)] = files![
    "Cargo.toml",
    "src/columnar.rs",
    "src/condition.rs",
    "src/context.rs",
    "src/guest.rs",
    "src/http.rs",
    "src/lib.rs",
    "src/plan.rs",
    "src/record.rs",
    "src/run.rs",
    "src/settings.rs",
    "src/source.rs",
    "src/testing.rs",
    "src/time.rs",
    "src/value.rs",
    "wit/plugin.wit"
];
