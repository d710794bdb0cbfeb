//! `${NAME}` in the strings of a configuration file.

use std::env::VarError;

/// Reads one environment variable.
pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Result<String, VarError>;

/// What a string is for, which decides how a variable's value goes into it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Syntax {
    Plain,
    /// A value may not be empty.
    Rule,
    /// A value that stands for a user, a password or a parameter is percent-encoded.
    Url,
}

/// The way to write `text` in a configuration file so that nothing in it is taken for a variable.
pub(crate) fn escape_variables(text: &str) -> String {
    text.replace("${", "$${")
}

/// Fills in the variables, once: their values are not searched for more. An error quotes nothing
/// but a variable's name.
pub(super) fn expand(text: &str, syntax: Syntax, environment: Environment<'_>) -> Result<String, String> {
    let escaped = if syntax == Syntax::Url { url_values(text) } else { Default::default() };
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let Some((name, tail)) = after.split_once('}').filter(|(name, _)| is_name(name)) else {
            return Err(
                "has a \"${\" that starts no variable: write \"${NAME}\", or \"$${\" for those two characters".into()
            );
        };
        let value = environment(name).map_err(|error| match error {
            VarError::NotPresent => format!("needs the environment variable {name}, which is not set"),
            VarError::NotUnicode(_) => format!("needs the environment variable {name}, which is not UTF-8"),
        })?;
        if value.is_empty() && syntax == Syntax::Rule {
            return Err(format!("needs the environment variable {name}, which is empty"));
        }
        let place = text.len() - after.len();
        let is_parameter = escaped.parameters.is_some_and(|start| place > start) && !before.ends_with(['?', '&']);
        expanded += before;
        if place < escaped.host || is_parameter {
            // Only forms write a blank as `+`; a real `+` is `%2B` by now.
            expanded += &url::form_urlencoded::byte_serialize(value.as_bytes()).collect::<String>().replace('+', "%20");
        } else {
            expanded += &value;
        }
        rest = tail;
    }
    Ok(expanded + rest)
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// The parts of a URL, as typed, in which a variable is one value and not a piece of syntax.
#[derive(Default)]
struct UrlValues {
    /// The user and the password stand before this offset.
    host: usize,
    parameters: Option<usize>,
}

fn url_values(text: &str) -> UrlValues {
    let Some((scheme, rest)) = text.split_once("://").filter(|(scheme, _)| !scheme.starts_with("sqlite")) else {
        return UrlValues::default();
    };
    let authority = rest.split(['/', '?']).next().unwrap_or(rest);
    UrlValues { host: authority.rfind('@').map_or(0, |at| scheme.len() + 3 + at), parameters: text.find('?') }
}
