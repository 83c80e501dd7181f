//! Numbers, sizes and times as people read them.

use std::time::Duration;

/// `1142` as `1,142`.
pub fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// `1 line`, `1,142 lines`.
pub fn counted(number: u64, unit: &str) -> String {
    format!("{} {unit}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// A length of time in its largest useful unit, rounded down.
pub fn span(time: Duration) -> String {
    const HOUR: u64 = 3600;
    match time.as_secs() {
        seconds @ 0..120 => format!("{seconds} s"),
        seconds if seconds < 2 * HOUR => format!("{} min", seconds / 60),
        seconds if seconds < 48 * HOUR => format!("{} h", seconds / HOUR),
        seconds => counted(seconds / (24 * HOUR), "day"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_and_counted() {
        assert_eq!(counted(0, "line"), "0 lines");
        assert_eq!(counted(1, "line"), "1 line");
        assert_eq!(counted(1_002_030, "byte"), "1,002,030 bytes");
    }

    #[test]
    fn a_span_never_promises_more_time_than_is_left() {
        let shown = [119, 179, 7199, 7200, 172_800].map(|s| span(Duration::from_secs(s)));
        assert_eq!(shown, ["119 s", "2 min", "119 min", "2 h", "2 days"]);
    }
}
