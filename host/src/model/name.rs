//! Matching the names that people type to the names that exist.

/// The outcome of [`find_name`].
#[derive(Debug, PartialEq, Eq)]
pub enum Lookup {
    Found(usize),
    /// The end of a sentence that says so, such as `; did you mean "ticket"?`. It may be empty.
    Missing(String),
}

/// Finds `typed` as it is spelled, or else in another letter case if that leaves no doubt.
pub fn find_name<S: AsRef<str>>(typed: &str, names: &[S]) -> Lookup {
    if let Some(exact) = names.iter().position(|name| name.as_ref() == typed) {
        return Lookup::Found(exact);
    }
    let lower = typed.to_lowercase();
    let alike: Vec<usize> = (0..names.len()).filter(|&n| names[n].as_ref().to_lowercase() == lower).collect();
    match alike[..] {
        [only] => Lookup::Found(only),
        [a, b, ..] => Lookup::Missing(format!("; did you mean {:?} or {:?}?", names[a].as_ref(), names[b].as_ref())),
        [] => Lookup::Missing(did_you_mean(typed, names)),
    }
}

/// `; did you mean "…"?` with the nearest of `names`, or nothing when there are none.
pub fn did_you_mean<S: AsRef<str>>(typed: &str, names: &[S]) -> String {
    let typed = typed.to_lowercase();
    let likeness = |name: &str| strsim::jaro_winkler(&typed, &name.to_lowercase());
    let nearest = names.iter().map(AsRef::as_ref).max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    nearest.map(|name| format!("; did you mean {name:?}?")).unwrap_or_default()
}

/// Whether `name` stands in `sql` as a word of its own, in any letter case and however it is quoted.
pub fn mentions(sql: &str, name: &str) -> bool {
    let plain = |text: &str| text.to_lowercase().replace(['"', '`'], " ").replace("  ", " ");
    let (sql, name) = (plain(sql), plain(name));
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    sql.match_indices(&name)
        .any(|(at, _)| !sql[..at].ends_with(in_word) && !sql[at + name.len()..].starts_with(in_word))
}
