//! Finding the passwords in a database URL, so that it can be shown or written down.

use std::ops::Range;

use url::Url;

/// `url` with `stand_in` for each password. A malformed URL is the likeliest to end up in a
/// message, so where there is doubt this hides too much.
pub(crate) fn replace_passwords(url: &str, stand_in: &str) -> String {
    if url.starts_with("sqlite:") {
        return url.to_owned();
    }
    let mut passwords: Vec<_> = before_host(url).into_iter().chain(in_parameters(url)).collect();
    passwords.sort_by_key(|password| password.start);
    let (mut shown, mut copied) = (String::new(), 0);
    for password in passwords.into_iter().filter(|password| !password.is_empty()) {
        if password.start >= copied {
            shown += &url[copied..password.start];
            shown += stand_in;
        }
        copied = copied.max(password.end);
    }
    shown + &url[copied..]
}

/// A message with no password in it, even if it quotes a URL that was typed in the wrong place.
pub(super) fn scrub(message: &str) -> String {
    let pieces = message.split('"').map(|piece| match piece.contains("://") {
        true => replace_passwords(piece, "***"),
        false => piece.to_owned(),
    });
    pieces.collect::<Vec<_>>().join("\"")
}

/// `user:PASSWORD@`. It runs to the last `@`, since people leave `@`, `/` and `#` in it unescaped.
fn before_host(url: &str) -> Option<Range<usize>> {
    let has_parameters =
        Url::parse(url).is_ok_and(|url| url.path().starts_with('/') && url.query().is_some_and(|q| q.contains('=')));
    let end = url.find('?').filter(|_| has_parameters).unwrap_or(url.len());
    let at = url[..end].rfind('@')?;
    let user = url[..at].find("://").map_or(0, |scheme| scheme + 3);
    Some(user + url[user..at].find(':')? + 1..at)
}

/// `password=PASSWORD`, and so `sslpassword=` too.
fn in_parameters(url: &str) -> Vec<Range<usize>> {
    let mut start = 0;
    let passwords = url.split('&').filter_map(|parameter| {
        let here = start;
        start += parameter.len() + 1;
        let name = parameter.to_ascii_lowercase().find("password=")?;
        Some(here + name + "password=".len()..here + parameter.len())
    });
    passwords.collect()
}
