//! Parses and formats times and periods for people.

use countersign_runtime::{Error, Result};
use countersign_types::Timestamp;
use countersign_types::audit::AuditFilter;
use jiff::tz::TimeZone;
use jiff::{ZonedDateTime, civil};

/// The time zone in which a person writes and reads times.
#[derive(Clone)]
pub(crate) struct Zone(TimeZone);

/// A span of time. `since` is included, and `until` is not.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Period {
    pub since: Timestamp,
    pub until: Timestamp,
}

pub(crate) fn to_timestamp(time: &ZonedDateTime) -> Timestamp {
    Timestamp(time.timestamp().as_millisecond())
}

pub fn is_time_zone(name: &str) -> bool {
    Zone::named(name).is_ok()
}

impl Zone {
    /// Returns the zone with this IANA name. An empty name means this machine's zone.
    pub fn named(name: &str) -> Result<Self> {
        let unknown = |_| {
            Error::Invalid(format!("`{name}` is not a time zone, such as Europe/Berlin or UTC"))
        };
        if name.is_empty() {
            Ok(Self(TimeZone::system()))
        } else {
            TimeZone::get(name).map(Self).map_err(unknown)
        }
    }

    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("the gate's time zone")
    }

    pub fn to_local(&self, time: Timestamp) -> ZonedDateTime {
        jiff::Timestamp::from_millisecond(time.0)
            .unwrap_or(jiff::Timestamp::MAX)
            .to_zoned_datetime(self.0.clone())
    }

    pub fn format(&self, time: Timestamp) -> String {
        self.to_local(time).strftime("%Y-%m-%d %H:%M:%S").to_string()
    }

    /// Parses a time. A month or a date means its first moment, and a duration such as `7d` means
    /// that long before `now`.
    pub fn parse(&self, text: &str, now: Timestamp) -> Result<Timestamp> {
        let text = text.trim();
        if let Ok(instant) = text.parse::<jiff::Timestamp>() {
            return Ok(Timestamp(instant.as_millisecond()));
        }
        let local = text.parse::<civil::DateTime>().or_else(|_| format!("{text}-01").parse());
        if let Ok(time) = local.and_then(|local| local.to_zoned_datetime(self.0.clone())) {
            return Ok(to_timestamp(&time));
        }
        humantime::parse_duration(text).map(|ago| now - ago).map_err(|_| {
            Error::Invalid(format!(
                "`{text}` is not a time; write it as 2027-03, 2027-03-01, 2027-03-01 14:30 or 7d"
            ))
        })
    }
}

impl Period {
    pub const ALL: Self = Self { since: Timestamp(0), until: Timestamp::MAX };

    /// Returns the period that `filter` selects. A missing start or end is unlimited.
    pub fn from_filter(filter: &AuditFilter, now: Timestamp) -> Result<Self> {
        let zone = Zone::named(&filter.zone)?;
        let parse = |text: &str, default| {
            if text.trim().is_empty() { Ok(default) } else { zone.parse(text, now) }
        };
        let period = Self {
            since: parse(&filter.since, Self::ALL.since)?,
            until: parse(&filter.until, Self::ALL.until)?,
        };
        if period.since >= period.until {
            let cause = "the period must end after it starts; a date stands for its first moment";
            return Err(Error::Invalid(cause.to_owned()));
        }
        Ok(period)
    }

    pub fn contains(self, time: Timestamp) -> bool {
        (self.since..self.until).contains(&time)
    }

    /// Returns words to append to a sentence, such as ` from … before … (UTC)`. They are empty for
    /// an unlimited period.
    pub fn describe(self, zone: &Zone) -> String {
        let since =
            (self.since != Self::ALL.since).then(|| format!(" from {}", zone.format(self.since)));
        let and = if since.is_some() { " and" } else { "" };
        let until = (self.until != Self::ALL.until)
            .then(|| format!("{and} before {}", zone.format(self.until)));
        let words = String::from_iter(since.into_iter().chain(until));
        if words.is_empty() { words } else { format!("{words} ({})", zone.name()) }
    }
}
