//! When a trace's rows are sent. Tools disagree on the unit, so it is told from the file or asked for.

use super::fields::{Field, Fields, same_name};
use crate::workload::{Data, Format, TimeUnit};
use benchloom_api::StepError;
use benchloom_wire::Micros;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use std::ops::Range;

/// The fields that hold a time, with the unit that the name gives.
const TIME_FIELDS: [(&str, Option<TimeUnit>); 7] = [
    ("timestamp", None),
    ("arrival_time", None),
    ("timestamp_ms", Some(TimeUnit::Ms)),
    ("timestamp_s", Some(TimeUnit::S)),
    ("timestamp_us", Some(TimeUnit::Us)),
    ("relative_timestamp", Some(TimeUnit::S)),
    ("arrived_at", Some(TimeUnit::S)),
];
/// Only BurstGPT's and Bailian's traces have these, and both count seconds.
const FIELDS_OF_TRACES_IN_SECONDS: [&str; 2] = ["request_tokens", "parent_chat_id"];
/// From 2014 to 2039.
const RECENT_UNIX_SECONDS: Range<f64> = 1.4e9..2.2e9;
/// The mean gaps at which whole numbers under Mooncake's names can only be milliseconds: as seconds,
/// they would be no load at all. Block ids are Mooncake's too, and leave less doubt.
const MILLISECOND_GAPS: Range<f64> = 100.0..60_000.0;
const MILLISECOND_GAPS_WITH_BLOCKS: Range<f64> = 10.0..60_000.0;
const DATE_SPELLINGS: [&str; 6] =
    ["%d %b %Y", "%d-%b-%Y", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%Y"];
const TIME_SPELLINGS: [&str; 2] = ["%H:%M:%S%.f", "%I:%M:%S%.f %p"];

pub(super) fn time_fields() -> [&'static str; 7] {
    TIME_FIELDS.map(|(name, _)| name)
}

pub(super) fn from_seconds(seconds: f64) -> Result<Micros, String> {
    if !(0.0..1e11).contains(&seconds) {
        return Err(format!("{seconds} s is not a time in a trace"));
    }
    Ok((seconds * 1e6).round() as Micros)
}

/// Whether the trace is Bailian's.
pub(super) fn is_bailian(fields: &Fields) -> bool {
    fields.has("parent_chat_id")
}

/// The times of a trace whose first row does not tell their unit. They are read as milliseconds, and
/// must prove to be those.
struct Assumed {
    field: String,
    /// The mean gaps that would prove it. None if the names are of no tool that counts milliseconds.
    proving_gaps: Option<Range<f64>>,
    count: u64,
    least: f64,
    most: f64,
    has_fractions: bool,
}

pub(super) struct Clock<'a> {
    data: &'a Data,
    /// The first number settles it for all.
    unit: Option<TimeUnit>,
    assumed: Option<Assumed>,
}

impl<'a> Clock<'a> {
    pub(super) fn new(data: &'a Data) -> Self {
        Self { data, unit: data.time_unit, assumed: None }
    }

    pub(super) fn take(&mut self, fields: &mut Fields) -> Result<Option<Micros>, String> {
        let Some(field) = fields.take(&time_fields()) else { return Ok(None) };
        if let Some(text) = field.value.as_str().filter(|text| text.contains([':', '/'])) {
            return date(text.trim(), &field).map(Some);
        }
        let Some(number) = field.real()? else { return Ok(None) };
        if self.unit.is_none() {
            self.unit = self.told_unit(&field, number, fields);
            if self.unit.is_none() {
                self.unit = Some(TimeUnit::Ms);
                self.assumed = Some(Assumed {
                    field: field.name.to_owned(),
                    proving_gaps: self.proving_gaps(fields),
                    count: 0,
                    least: number,
                    most: number,
                    has_fractions: false,
                });
            }
        }
        if let Some(assumed) = &mut self.assumed {
            assumed.count += 1;
            assumed.least = assumed.least.min(number);
            assumed.most = assumed.most.max(number);
            assumed.has_fractions |= number.fract() != 0.0;
        }
        from_seconds(number / self.unit.map_or(1.0, TimeUnit::per_second)).map(Some)
    }

    fn told_unit(&self, field: &Field, number: f64, fields: &Fields) -> Option<TimeUnit> {
        let named = TIME_FIELDS.iter().find(|(name, _)| same_name(name, field.name));
        if let Some((_, Some(unit))) = named {
            return Some(*unit);
        }
        let mut units = [TimeUnit::S, TimeUnit::Ms, TimeUnit::Us, TimeUnit::Ns].into_iter();
        if let Some(unit) =
            units.find(|it| RECENT_UNIX_SECONDS.contains(&(number / it.per_second())))
        {
            return Some(unit);
        }
        FIELDS_OF_TRACES_IN_SECONDS.iter().any(|name| fields.has(name)).then_some(TimeUnit::S)
    }

    fn proving_gaps(&self, fields: &Fields) -> Option<Range<f64>> {
        if !fields.has("timestamp") || !(fields.has("input_length") || fields.has("text_input")) {
            None
        } else if self.data.format == Some(Format::Mooncake) {
            Some(0.0..f64::INFINITY)
        } else if fields.has("hash_ids") {
            Some(MILLISECOND_GAPS_WITH_BLOCKS)
        } else {
            Some(MILLISECOND_GAPS)
        }
    }

    /// Once all rows are read: a note on a unit that the times showed, or an error if it is in doubt.
    pub(super) fn finish(self) -> Result<Option<String>, StepError> {
        let Some(Assumed { field, proving_gaps, count, least, most, has_fractions }) = self.assumed
        else {
            return Ok(None);
        };
        let (span_ms, file) = (most - least, self.data.name());
        if span_ms == 0.0 {
            return Ok(None);
        }
        let mean_gap = span_ms / (count - 1) as f64;
        if has_fractions || !proving_gaps.is_some_and(|gaps| gaps.contains(&mean_gap)) {
            let message = format!(
                "`{field}` of {file} runs from {least} to {most} over {count} rows, which may be seconds or milliseconds or less"
            );
            return Err(StepError::new(message).hint("set `data.time_unit` to s, ms, us or ns"));
        }
        Ok((self.data.format != Some(Format::Mooncake)).then(|| {
            format!(
                "`{field}` of {file} was read as milliseconds, as in Mooncake's traces, so its {count} rows span {:.1} s; `data.time_unit` sets the unit",
                span_ms / 1e3
            )
        }))
    }
}

/// Only differences matter, so a time with no zone is taken as UTC.
fn date(text: &str, field: &Field) -> Result<Micros, String> {
    let text = text.trim_end_matches(" UTC").replace(" +", "+");
    let in_utc = |time: DateTime| TimeZone::UTC.to_timestamp(time).ok();
    let mut readings =
        Vec::from_iter(text.parse::<Timestamp>().ok().or_else(|| in_utc(text.parse().ok()?)));
    if readings.is_empty() {
        let text = text.replace(',', ".");
        for date in DATE_SPELLINGS {
            for time in TIME_SPELLINGS {
                let reading = DateTime::strptime(format!("{date} {time}"), &text).ok();
                readings.extend(reading.filter(|time| time.year() >= 1970).and_then(in_utc));
            }
        }
        readings.dedup();
    }
    match readings[..] {
        // A spreadsheet that shows only minutes saves only minutes.
        [time] if text.matches(':').count() >= 2 => {
            from_seconds(time.as_microsecond() as f64 / 1e6)
        }
        [_, _, ..] => {
            Err(field.is_not("a date whose day and month can be told apart: write 2024-03-02"))
        }
        _ => Err(field
            .is_not("a number, or a time with its date and seconds such as 2024-03-02 09:00:01.5")),
    }
}
