//! A name by which a person can tell their passkeys and sessions apart. Nothing rests on it.

/// Each browser also claims to be those after it.
const BROWSERS: [(&str, &str); 6] = [
    ("Edg", "Edge"),
    ("Firefox", "Firefox"),
    ("FxiOS", "Firefox"),
    ("Chrome", "Chrome"),
    ("CriOS", "Chrome"),
    ("Safari", "Safari"),
];
const SYSTEMS: [&str; 7] = ["iPhone", "iPad", "Android", "Windows", "Mac", "CrOS", "Linux"];

pub fn name(user_agent: &str) -> String {
    let browser = BROWSERS.iter().find(|(token, _)| user_agent.contains(token));
    let system = SYSTEMS.iter().find(|token| user_agent.contains(*token));
    match (system, browser) {
        (Some(system), Some((_, browser))) => format!("{system}, in {browser}"),
        _ => "an unknown device".to_owned(),
    }
}
