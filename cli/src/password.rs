//! Keeping passwords out of messages, even when a URL is malformed or in the wrong place.

pub(crate) const URL_VARIABLE: &str = "DATABASE_URL";

/// The parts of `given` that may hold a password, each with what to show in its place.
fn secrets(given: &str) -> Vec<(&str, &'static str)> {
    let mut found = Vec::new();
    let start = match given.find("://") {
        Some(scheme) => Some(scheme + "://".len()),
        // JSON has colons and addresses of its own.
        None => (!given.starts_with(['{', '[', '"'])).then_some(0),
    };
    let rest = start.map_or("", |start| &given[start..]);
    // Up to the last `@`, since a password that was not percent-encoded may have any character.
    if let (Some(colon), Some(at)) = (rest.find(':'), rest.rfind('@'))
        && colon < at
    {
        found.push((&rest[colon..=at], ":***@"));
    }
    // PostgreSQL's own tools allow blanks before the sign.
    let lower = given.to_ascii_lowercase();
    let mut keys = lower.match_indices("password");
    if let Some((key, _)) =
        keys.find(|(at, key)| lower[at + key.len()..].trim_start().starts_with('='))
    {
        found.push((&given[key..], "password=***"));
    }
    found
}

fn hide(text: String, given: &str) -> String {
    let mut secrets = secrets(given);
    // The two may overlap, and hiding one would then leave a part of the other.
    if let [(login, _), (parameter, _)] = secrets[..]
        && let Some(start) = given.find(login)
        && start + login.len() > given.len() - parameter.len()
    {
        let start = start.min(given.len() - parameter.len());
        secrets.insert(0, (&given[start..], "***"));
    }
    secrets.into_iter().fold(text, |text, (secret, shown)| {
        let quoted = format!("{secret:?}");
        let text = text.replace(secret, shown);
        text.replace(&quoted[1..quoted.len() - 1], shown)
    })
}

/// One argument, without its password.
pub(crate) fn mask(argument: &str) -> String {
    hide(argument.to_owned(), argument)
}

/// `message`, without any password that this process was given.
pub(crate) fn scrub(message: &str) -> String {
    let given = std::env::args_os().chain(std::env::var_os(URL_VARIABLE));
    given.fold(message.to_owned(), |message, given| {
        hide(message, &given.to_string_lossy())
    })
}
