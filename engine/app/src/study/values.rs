//! Reads `KEY=A,B,C` and `KEY=LOW..HIGH`.

use crate::Error;
use benchloom_core::{read_value, split_values};
use benchloom_study::Choice;
use serde_json::{Value, json};
use std::collections::HashSet;

/// A range that is tuned becomes at most this many values.
const MOST_LEVELS: usize = 25;
/// A range whose ends differ by this factor is divided on a logarithmic scale.
const LOGARITHMIC_FROM_RATIO: f64 = 8.0;
const FORMS: &str = "write KEY=A,B,C or KEY=LOW..HIGH";

pub(super) enum Values {
    Listed(Vec<String>),
    Whole(i64, i64),
    Real(f64, f64),
}

/// `flag` is how errors call the argument.
pub(super) fn parse<'a>(flag: &str, argument: &'a str) -> Result<(&'a str, Values), Error> {
    let refuse = |why: &str, hint: &str| Error::refused(format!("{flag} {argument}: {why}"), hint);
    let Some((key, text)) = argument.split_once('=') else {
        return Err(refuse("there are no values", FORMS));
    };
    let ends = text.split_once("..").map(|(low, high)| [low.trim(), high.trim()]);
    let number = |end: &str| end.parse().ok().filter(|number: &f64| number.is_finite());
    let values = match ends.map(|ends| (ends.map(str::parse), ends.map(number))) {
        Some((_, [Some(low), Some(high)])) if low > high => {
            return Err(refuse("the range is empty", "put the lower end first"));
        }
        Some(([Ok(low), Ok(high)], _)) => Values::Whole(low, high),
        Some((_, [Some(low), Some(high)])) => Values::Real(low, high),
        _ => {
            let listed = split_values(text).map(str::trim).filter(|value| !value.is_empty());
            let listed: Vec<_> = listed.map(str::to_owned).collect();
            match listed[..] {
                [] => return Err(refuse("the list of values is empty", FORMS)),
                [_] if ends.is_some() && !text.contains("../") => {
                    return Err(refuse(
                        "a range needs a plain number at each end",
                        "list the values",
                    ));
                }
                _ => Values::Listed(listed),
            }
        }
    };
    Ok((key.trim(), values))
}

/// A value as it was typed, and as scripts get it.
pub(super) fn choice(text: &str) -> Choice {
    let value = match read_value(text) {
        // As numbers, the version 1.10 and the commit 0012345 would be other values.
        Ok(Value::Number(number)) if number.to_string() != text => json!(text),
        Ok(value) => value,
        Err(_) => json!(text),
    };
    Choice { text: text.to_owned(), value }
}

pub(super) fn refuse_twins(key: &str, values: &[String]) -> Result<(), Error> {
    let mut seen = HashSet::new();
    match values.iter().find(|value| !seen.insert(*value)) {
        Some(twin) => {
            Err(Error::refused(format!("`{key}` has the value {twin} twice"), "remove one"))
        }
        None => Ok(()),
    }
}

impl Values {
    /// The values to tune among, and whether they rise.
    pub(super) fn levels(self) -> (Vec<String>, bool) {
        let mut levels: Vec<_> = match self {
            Self::Listed(values) => return sort_quantities(values),
            Self::Whole(low, high) if high.abs_diff(low) < MOST_LEVELS as u64 => {
                (low..=high).map(|level| level.to_string()).collect()
            }
            Self::Whole(low, high) => spread(low as f64, high as f64, 0),
            Self::Real(low, high) => spread(low, high, 12),
        };
        levels.dedup();
        (levels, true)
    }
}

/// Both ends, and round numbers between them.
fn spread(low: f64, high: f64, most_decimals: i32) -> Vec<String> {
    let is_logarithmic = low > 0.0 && high / low >= LOGARITHMIC_FROM_RATIO;
    let most_steps = (MOST_LEVELS - 1) as f64;
    // With as many steps in each doubling, a range between powers of two keeps those between them.
    let doublings = (high / low).log2().round().min(most_steps);
    let steps =
        if is_logarithmic { doublings * (most_steps / doublings).floor() } else { most_steps };
    let at = |step: f64| match is_logarithmic {
        true => low * (high / low).powf(step / steps),
        false => low + (high - low) * step / steps,
    };
    let rounded = |step: usize| {
        let value = at(step as f64);
        let needed = -((at(step as f64 + 1.0) - value) / 2.0).log10().floor();
        let scale = 10f64.powi((needed as i32).clamp(0, most_decimals));
        ((value * scale).round() / scale).clamp(low, high)
    };
    let inner = (1..steps as usize).map(rounded);
    [low].into_iter().chain(inner).chain([high]).map(|level| level.to_string()).collect()
}

/// Numbers with one unit, such as `5ms` and `20ms`, have an order. Anything else is a mere choice.
fn sort_quantities(mut values: Vec<String>) -> (Vec<String>, bool) {
    fn split(value: &str) -> Option<(f64, &str)> {
        let number = value.trim_end_matches(char::is_alphabetic);
        Some((number.parse().ok()?, &value[number.len()..]))
    }
    let unit = split(&values[0]).map(|(_, unit)| unit.to_owned());
    let has_order =
        values.iter().all(|value| split(value).is_some_and(|it| Some(it.1) == unit.as_deref()));
    if has_order {
        let number = |value: &str| split(value).map_or(0.0, |(number, _)| number);
        values.sort_by(|one, other| number(one).total_cmp(&number(other)));
    }
    (values, has_order)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn levels(text: &str) -> (String, bool) {
        let (levels, has_order) = parse("--vary", &format!("k={text}")).unwrap().1.levels();
        (levels.join(" "), has_order)
    }

    #[test]
    fn numbers_are_put_in_order_and_choices_are_left() {
        assert_eq!(levels("20ms, 5ms,"), ("5ms 20ms".into(), true));
        assert_eq!(levels("1s,5ms"), ("1s 5ms".into(), false));
        assert_eq!(levels("[1,2],../a"), ("[1,2] ../a".into(), false));
        assert_eq!(levels("-1..2").0, "-1 0 1 2");
        assert_eq!(levels("0.5..0.5").0, "0.5");
    }

    #[test]
    fn a_wide_range_keeps_its_ends_and_its_powers_of_two() {
        let wide = levels("16..1024").0;
        assert!(
            wide.starts_with("16 19 23 27 32 ") && wide.ends_with(" 512 609 724 861 1024"),
            "{wide}"
        );
        let narrow = levels("0.7..0.94").0;
        assert!(narrow.starts_with("0.7 0.71 0.72 ") && narrow.ends_with(" 0.93 0.94"), "{narrow}");
        assert!(levels("1..9000000000000").0.split(' ').count() <= MOST_LEVELS);
    }

    #[test]
    fn what_holds_no_value_is_refused() {
        for argument in ["k", "k=", "k=,", "k=8..2", "k=1..", "k=1ms..5ms", "k=1..inf"] {
            assert!(parse("--vary", argument).is_err(), "{argument}");
        }
    }
}
