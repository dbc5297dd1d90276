//! When a task runs, and how systemd, launchd and cron each write that.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};

const FORMS: &str =
    "expected hourly, daily, weekly, monthly, HH:MM, or cron's five fields, such as \"30 2 * * mon-fri\"";
const WEEKDAYS: [&str; 7] = ["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"];
const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
/// Each with its name for launchd.
const FIELDS: [(&str, RangeInclusive<u8>, &[&str]); 5] = [
    ("Minute", 0..=59, &[]),
    ("Hour", 0..=23, &[]),
    ("Day", 1..=31, &[]),
    ("Month", 1..=12, &MONTHS),
    ("Weekday", 0..=7, &WEEKDAYS),
];
/// Launchd needs an entry for each combination.
const MAX_COMBINATIONS: usize = 5000;

/// In local time, in the order of cron's fields. `None` is every value.
#[derive(Debug, PartialEq, Eq)]
pub struct Times([Option<BTreeSet<u8>>; 5]);

impl Times {
    pub fn parse(text: &str) -> Result<Self> {
        let lower = text.trim().to_lowercase();
        let cron = match (lower.trim_start_matches('@'), lower.split_once(':')) {
            ("hourly", _) => "0 * * * *".into(),
            ("daily", _) => "0 0 * * *".into(),
            ("weekly", _) => "0 0 * * mon".into(),
            ("monthly", _) => "0 0 1 * *".into(),
            (_, Some((hour, minute))) => format!("{minute} {hour} * * *"),
            _ => lower.clone(),
        };
        let written: [&str; 5] = Vec::from_iter(cron.split_whitespace()).try_into().ok().context(FORMS)?;
        let mut fields = [const { None }; 5];
        for ((field, text), (name, range, names)) in fields.iter_mut().zip(written).zip(FIELDS) {
            let values =
                text.split(',').map(|part| values_in(part, &range, names)).collect::<Option<Vec<_>>>();
            let values =
                values.with_context(|| format!("{text:?} is no {}; {FORMS}", name.to_lowercase()))?;
            let is_weekday = name == "Weekday";
            let values = BTreeSet::from_iter(
                values.concat().into_iter().map(|it| if is_weekday { it % 7 } else { it }),
            );
            *field = (values.len() < range.count() - usize::from(is_weekday)).then_some(values);
        }
        let [_, _, days, months, weekdays] = &fields;
        // Cron would take either, and systemd only both.
        ensure!(days.is_none() || weekdays.is_none(), "give days of the month or days of the week, not both");
        let has_day = |month: &u8| {
            let length = jiff::civil::date(2024, month.cast_signed(), 1).days_in_month();
            days.as_ref().is_none_or(|days| days.iter().any(|day| day.cast_signed() <= length))
        };
        ensure!(
            months.as_ref().is_none_or(|months| months.iter().any(has_day)),
            "those months have no such day"
        );
        ensure!(
            fields.iter().flatten().map(BTreeSet::len).product::<usize>() <= MAX_COMBINATIONS,
            "it names too many times"
        );
        Ok(Self(fields))
    }

    pub fn for_cron(&self) -> String {
        self.0.each_ref().map(|field| listed(field, |value| value.to_string())).join(" ")
    }

    pub fn for_systemd(&self) -> String {
        let [minute, hour, day, month, _] =
            self.0.each_ref().map(|field| listed(field, |value| format!("{value:02}")));
        let weekdays = listed(&self.0[4], |value| WEEKDAYS[usize::from(value)].into());
        format!("{} *-{month}-{day} {hour}:{minute}:00", weekdays.trim_matches('*')).trim_start().into()
    }

    /// The entries of `StartCalendarInterval`.
    pub fn for_launchd(&self) -> String {
        let mut entries = vec![String::new()];
        for ((name, ..), values) in
            FIELDS.iter().zip(&self.0).filter_map(|(field, values)| Some((field, values.as_ref()?)))
        {
            let with = |entry: &String| {
                Vec::from_iter(
                    values.iter().map(|value| format!("{entry}<key>{name}</key><integer>{value}</integer>")),
                )
            };
            entries = entries.iter().flat_map(with).collect();
        }
        entries.iter().map(|entry| format!("<dict>{entry}</dict>\n")).collect()
    }
}

/// `*`, a value or a range, with or without a step.
fn values_in(part: &str, range: &RangeInclusive<u8>, names: &[&str]) -> Option<Vec<u8>> {
    let value = |text: &str| {
        let named = range.clone().zip(names).find(|(_, name)| name.eq_ignore_ascii_case(text));
        named.map(|(value, _)| value).or(text.parse().ok()).filter(|value| range.contains(value))
    };
    let (span, step) = part.split_once('/').map_or((part, None), |(span, step)| (span, Some(step)));
    let (first, last) = match span.split_once('-') {
        _ if span == "*" => (*range.start(), *range.end()),
        Some((first, "sun")) => (value(first)?, value("7").filter(|_| value("sun").is_some())?),
        Some((first, last)) => (value(first)?, value(last)?),
        None => (value(span)?, if step.is_some() { *range.end() } else { value(span)? }),
    };
    let step = step.map_or(Some(1), |step| step.parse().ok()).filter(|step| *step > 0 && first <= last)?;
    Some((first..=last).step_by(step).collect())
}

fn listed(field: &Option<BTreeSet<u8>>, write: impl Fn(u8) -> String) -> String {
    field.as_ref().map_or("*".into(), |values| Vec::from_iter(values.iter().copied().map(write)).join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_means_the_same_to_every_scheduler() {
        for (written, cron, systemd, entries) in [
            (" Daily ", "0 0 * * *", "*-*-* 00:00:00", 1),
            ("7:05", "5 7 * * *", "*-*-* 07:05:00", 1),
            ("*/20  9-10 * * Fri-Sun", "0,20,40 9,10 * * 0,5,6", "Sun,Fri,Sat *-*-* 09,10:00,20,40:00", 18),
            ("0 0 29 feb,3 0-7", "0 0 29 2,3 *", "*-02,03-29 00:00:00", 2),
        ] {
            let times = Times::parse(written).unwrap();
            assert_eq!(
                (&*times.for_cron(), &*times.for_systemd(), times.for_launchd().lines().count()),
                (cron, systemd, entries)
            );
        }
    }

    #[test]
    fn what_would_never_run_or_is_unclear_is_refused() {
        for written in [
            "",
            "24:00",
            "* * * *",
            "*/0 * * * *",
            "5-1 * * * *",
            "0 0 30 2 *",
            "0 0 1 * mon",
            "0 0 * * *\nx",
        ] {
            assert!(Times::parse(written).is_err(), "{written}");
        }
    }
}
