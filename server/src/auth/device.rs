//! Names a browser's device, so that a person can tell their passkeys and sessions apart.
//!
//! The name is for display only. No security decision depends on it.

/// `User-Agent` tokens and their browsers. Order matters, because a browser's header may also
/// contain the tokens that follow its own.
const BROWSERS: [(&str, &str); 6] = [
    ("Edg", "Edge"),
    ("Firefox", "Firefox"),
    ("FxiOS", "Firefox"),
    ("Chrome", "Chrome"),
    ("CriOS", "Chrome"),
    ("Safari", "Safari"),
];
const SYSTEMS: [&str; 7] = ["iPhone", "iPad", "Android", "Windows", "Mac", "CrOS", "Linux"];

/// Returns a description such as "Mac, in Safari".
pub fn describe(user_agent: &str) -> String {
    let browser = BROWSERS.iter().find(|(token, _)| user_agent.contains(token));
    let system = SYSTEMS.iter().find(|token| user_agent.contains(*token));
    match (system, browser) {
        (Some(system), Some((_, browser))) => format!("{system}, in {browser}"),
        _ => "an unknown device".to_owned(),
    }
}
