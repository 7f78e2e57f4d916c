//! Cron schedules. The attribute checks their text by the same rules.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::ZonedDateTime;
use jiff::tz::{TimeZone, TimeZoneDatabase};

use crate::record::Timestamp;

pub(crate) struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl Schedule {
    pub fn parse(text: &str, zone: &str) -> Result<Self, String> {
        let cron = CronParser::builder()
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            // Given both day fields, crontab fires on either, and Spring where they meet.
            .dom_and_dow(text.split_whitespace().count() == 6)
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build()
            .parse(text)
            .map_err(|error| {
                format!("{text:?} is not a schedule ({error}); write one like \"0 3 * * *\"")
            })?;
        let zone = TimeZoneDatabase::bundled().get(zone.trim()).map_err(|_| {
            format!("{zone:?} is not a time zone; write one like \"Asia/Shanghai\"")
        })?;
        let schedule = Self { cron, zone };
        match schedule.after(Timestamp::default()) {
            Some(_) => Ok(schedule),
            None => Err(format!("{text:?} names a day that never comes; check its day and month")),
        }
    }

    /// The first tick that is later than `time`.
    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        timestamp(&self.cron.find_next_occurrence(&self.zoned(time)?, false).ok()?)
    }

    /// The last of the ticks that are later than `time`, and not later than `now`.
    pub fn latest(&self, time: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let first = self.after(time).filter(|&first| first <= now)?;
        let last = self.cron.find_previous_occurrence(&self.zoned(now)?, true).ok();
        Some(last.as_ref().and_then(timestamp).map_or(first, |last| last.max(first)))
    }

    fn zoned(&self, time: Timestamp) -> Option<ZonedDateTime> {
        let second = jiff::Timestamp::from_second((time.as_millis() / 1000).try_into().ok()?);
        Some(second.ok()?.to_zoned_datetime(self.zone.clone()))
    }
}

fn timestamp(time: &ZonedDateTime) -> Option<Timestamp> {
    Some(Timestamp::from_millis(time.timestamp().as_millisecond().try_into().ok()?))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn at(utc: &str) -> Timestamp {
        timestamp(&format!("{utc}[UTC]").parse().unwrap()).unwrap()
    }

    /// What a node fires that looks every 20 s, for this many hours.
    fn fired(text: &str, zone: &str, from: &str, hours: u64) -> Vec<Timestamp> {
        let (schedule, mut last) = (Schedule::parse(text, zone).unwrap(), at(from));
        let looks = (1..=hours * 180).map(|look| at(from).plus(Duration::from_secs(look * 20)));
        looks.filter_map(|now| schedule.latest(last, now).inspect(|&tick| last = tick)).collect()
    }

    // New York's clocks jump from 02:00 to 03:00 on 14 March 2027, and back on 7 November.
    const ZONE: &str = "America/New_York";

    #[test]
    fn every_minute_has_no_gap_at_either_change_of_the_clocks() {
        for from in ["2027-03-14T05:00", "2027-11-07T04:00"] {
            let minutes = (1..=240).map(|minute| at(from).plus(Duration::from_secs(minute * 60)));
            assert_eq!(fired("* * * * *", ZONE, from, 4), Vec::from_iter(minutes));
        }
    }

    #[test]
    fn a_time_that_is_repeated_or_skipped_fires_once() {
        assert_eq!(fired("30 1 * * *", ZONE, "2027-11-07T00:00", 24), [at("2027-11-07T05:30")]);
        assert_eq!(fired("30 2 * * *", ZONE, "2027-03-14T00:00", 24), [at("2027-03-14T07:00")]);
        assert_eq!(fired("0 30 2,14 * * ?", ZONE, "2027-03-14T00:00", 24).len(), 2);
    }

    #[test]
    fn missed_ticks_become_the_last_of_them() {
        let schedule = Schedule::parse("0 0/10 * * * ?", " asia/shanghai").unwrap();
        let latest = schedule.latest(at("2020-01-01T00:00"), at("2027-05-05T05:55:55.555"));
        assert_eq!(latest, Some(at("2027-05-05T05:50")));
    }

    #[test]
    fn days_are_read_as_crontab_and_spring_read_them() {
        let first = |text| Schedule::parse(text, "UTC").unwrap().after(at("2027-01-01T12:00"));
        for sunday in ["0 0 * * 0", "0 0 * * 7", "0 0 0 ? * sun", "0  0 0 * * 7\r\n", "@weekly"] {
            assert_eq!(first(sunday), Some(at("2027-01-03T00:00")), "{sunday}");
        }
        assert_eq!(first("0 0 13 * FRI"), Some(at("2027-01-08T00:00")));
        assert_eq!(first("0 0 0 13 * FRI"), Some(at("2027-08-13T00:00")));
    }

    #[test]
    fn what_can_never_fire_is_refused() {
        for text in ["", "* * * *", "61 * * * *", "0 0 30 2 *", "0 0 0 * * ? 2027", "@reboot"] {
            assert!(Schedule::parse(text, "UTC").is_err(), "{text}");
        }
        assert!(Schedule::parse("* * * * *", "Mars/Olympus").is_err());
    }
}
