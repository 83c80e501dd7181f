//! Formats numbers and durations for people to read.

use std::time::Duration;

/// Formats a number with thousands separators: `1142` becomes `1,142`.
pub fn format_number(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", format_number(number / 1000), number % 1000),
    }
}

/// Formats a number with its unit, in the plural where needed: `1 line`, `1,142 lines`.
pub fn format_count(number: u64, unit: &str) -> String {
    format!("{} {unit}{}", format_number(number), if number == 1 { "" } else { "s" })
}

/// Formats a duration in its largest useful unit, rounded down.
pub fn format_duration(time: Duration) -> String {
    const HOUR: u64 = 3600;
    match time.as_secs() {
        seconds @ 0..120 => format!("{seconds} s"),
        seconds if seconds < 2 * HOUR => format!("{} min", seconds / 60),
        seconds if seconds < 48 * HOUR => format!("{} h", seconds / HOUR),
        seconds => format_count(seconds / (24 * HOUR), "day"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_and_counted() {
        assert_eq!(format_count(0, "line"), "0 lines");
        assert_eq!(format_count(1, "line"), "1 line");
        assert_eq!(format_count(1_002_030, "byte"), "1,002,030 bytes");
    }

    #[test]
    fn a_duration_never_promises_more_time_than_is_left() {
        let shown = [119, 179, 7199, 7200, 172_800]
            .map(|seconds| format_duration(Duration::from_secs(seconds)));
        assert_eq!(shown, ["119 s", "2 min", "119 min", "2 h", "2 days"]);
    }
}
