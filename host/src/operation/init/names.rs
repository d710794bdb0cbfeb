//! Reading names of tables and columns as English words, whatever their style.

/// The lower-case words of `ticket_id`, `TicketId` or `TicketID`.
pub(super) fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lower = false;
    for letter in name.chars() {
        if after_lower && letter.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(letter);
        after_lower = letter.is_lowercase();
    }
    let spaced = spaced.to_lowercase();
    spaced.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).map(Into::into).collect()
}

/// Words run together in the singular, so that `order_items`, `OrderItem` and `orderitem` agree.
pub(super) fn stem(words: &[String]) -> String {
    words.iter().map(|word| singular(word)).collect()
}

fn singular(word: &str) -> String {
    const ENDINGS: [(&str, &str); 9] = [
        ("ies", "y"),
        ("sses", "ss"),
        ("tuses", "tus"),
        ("xes", "x"),
        ("ches", "ch"),
        ("shes", "sh"),
        ("ss", "ss"),
        ("us", "us"),
        ("s", ""),
    ];
    let changed =
        ENDINGS.iter().find_map(|(plural, singular)| Some(format!("{}{singular}", word.strip_suffix(plural)?)));
    changed.unwrap_or_else(|| word.to_owned())
}

/// Whether `word` is among the blank-separated words of `list`.
pub(super) fn is_among(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

/// Whether `name` ends with one of the blank-separated words of `list`.
pub(super) fn ends_among(name: &str, list: &str) -> bool {
    list.split_whitespace().any(|listed| name.ends_with(listed))
}
