//! Parses the times that command-line options take.

use std::time::Duration;

/// Parses a number of seconds, or a time such as `10m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let plain = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = plain.or_else(|| humantime::parse_duration(text).ok());
    time.filter(|time| time.as_secs() <= 30 * 24 * 60 * 60)
        .ok_or_else(|| "write a time of up to 30 days, as in 90s or 10m".to_owned())
}
