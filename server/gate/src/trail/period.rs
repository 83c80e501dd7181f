//! Times as people write and read them.

use countersign_types::Timestamp;
use countersign_types::audit::Filter;
use jiff::tz::TimeZone;
use jiff::{ZonedDateTime, civil};

use crate::{Error, Result};

#[derive(Clone)]
pub(super) struct Zone(TimeZone);

/// From `since`, and before `until`.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Period {
    pub since: Timestamp,
    pub until: Timestamp,
}

pub(super) fn timestamp(time: &ZonedDateTime) -> Timestamp {
    Timestamp(time.timestamp().as_millisecond())
}

pub fn is_time_zone(name: &str) -> bool {
    Zone::named(name).is_ok()
}

impl Zone {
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

    pub fn at(&self, time: Timestamp) -> ZonedDateTime {
        jiff::Timestamp::from_millisecond(time.0)
            .unwrap_or(jiff::Timestamp::MAX)
            .to_zoned_datetime(self.0.clone())
    }

    pub fn show(&self, time: Timestamp) -> String {
        self.at(time).strftime("%Y-%m-%d %H:%M:%S").to_string()
    }

    /// A month or a date stands for its first moment, and a length of time for so long before `now`.
    pub fn read(&self, text: &str, now: Timestamp) -> Result<Timestamp> {
        let text = text.trim();
        if let Ok(instant) = text.parse::<jiff::Timestamp>() {
            return Ok(Timestamp(instant.as_millisecond()));
        }
        let local = text.parse::<civil::DateTime>().or_else(|_| format!("{text}-01").parse());
        if let Ok(time) = local.and_then(|local| local.to_zoned_datetime(self.0.clone())) {
            return Ok(timestamp(&time));
        }
        humantime::parse_duration(text).map(|ago| now - ago).map_err(|_| {
            Error::Invalid(format!(
                "`{text}` is not a time; write it as 2027-03, 2027-03-01, 2027-03-01 14:30 or 7d"
            ))
        })
    }
}

impl Period {
    pub const ALL: Self = Self { since: Timestamp(0), until: Timestamp::END };

    pub fn of(filter: &Filter, now: Timestamp) -> Result<Self> {
        let zone = Zone::named(&filter.zone)?;
        let read = |text: &str, default| {
            if text.trim().is_empty() { Ok(default) } else { zone.read(text, now) }
        };
        let period = Self {
            since: read(&filter.since, Self::ALL.since)?,
            until: read(&filter.until, Self::ALL.until)?,
        };
        let empty = || {
            Error::Invalid(
                "the period must end after it starts; a date stands for its first moment"
                    .to_owned(),
            )
        };
        Some(period).filter(|it| it.since < it.until).ok_or_else(empty)
    }

    pub fn contains(self, time: Timestamp) -> bool {
        (self.since..self.until).contains(&time)
    }

    pub fn in_words(self, zone: &Zone) -> String {
        let since =
            (self.since != Self::ALL.since).then(|| format!(" from {}", zone.show(self.since)));
        let until =
            (self.until != Self::ALL.until).then(|| format!(" before {}", zone.show(self.until)));
        let words = String::from_iter(since.into_iter().chain(until));
        if words.is_empty() { words } else { format!("{words} ({})", zone.name()) }
    }
}
