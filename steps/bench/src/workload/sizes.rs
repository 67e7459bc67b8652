//! Token lengths, request counts and pauses.

use benchloom_api::HumanDuration;
use rand::Rng;
use rand_distr::{Exp1, StandardNormal};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;
use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

pub(super) const MAX_TOKENS: u32 = 10_000_000;

/// A number of tokens, or their distribution.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Length {
    Fixed(u32),
    Spread(Spread),
}

/// Normal, if it has a `stdev`; otherwise uniform from `min` to `max`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "LengthDistribution")]
pub struct Spread {
    /// The mean before `min` and `max` apply.
    pub mean: Option<u32>,
    /// The standard deviation.
    pub stdev: Option<u32>,
    /// Smaller draws become this. By default 1.
    pub min: Option<u32>,
    /// Larger draws become this. By default 5 standard deviations above the mean.
    pub max: Option<u32>,
}

impl Length {
    /// The stated mean, or the middle of the range.
    pub fn mean(self) -> u32 {
        match self {
            Self::Fixed(tokens) | Self::Spread(Spread { mean: Some(tokens), .. }) => tokens,
            Self::Spread(_) => self.min().midpoint(self.max()),
        }
    }

    pub fn min(self) -> u32 {
        match self {
            Self::Fixed(tokens) | Self::Spread(Spread { min: Some(tokens), .. }) => tokens,
            Self::Spread(Spread { mean: Some(mean), stdev: None, .. }) => mean,
            Self::Spread(_) => 1,
        }
    }

    pub fn max(self) -> u32 {
        match self {
            Self::Fixed(tokens) | Self::Spread(Spread { max: Some(tokens), .. }) => tokens,
            Self::Spread(Spread { mean, stdev, .. }) => {
                mean.unwrap_or(0).saturating_add(stdev.unwrap_or(0).saturating_mul(5))
            }
        }
    }

    pub fn draw(self, random: &mut impl Rng) -> u32 {
        match self {
            Self::Fixed(tokens) => tokens,
            Self::Spread(Spread { stdev: Some(stdev), .. }) => {
                let deviation = random.sample::<f64, _>(StandardNormal) * f64::from(stdev);
                ((f64::from(self.mean()) + deviation).round() as u32).clamp(self.min(), self.max())
            }
            Self::Spread(_) => random.random_range(self.min()..=self.max()),
        }
    }

    fn checked(self) -> Result<Self, String> {
        let (min, mean, max) = (self.min(), self.mean(), self.max());
        match self {
            Self::Spread(Spread { mean: None, max: None, .. }) => {
                Err("give `mean` and `stdev`, or `min` and `max`".into())
            }
            _ if min == 0 || max > MAX_TOKENS => {
                Err(format!("a length is 1 to {MAX_TOKENS} tokens"))
            }
            _ if min > mean || mean > max => Err("`min`, `mean` and `max` are out of order".into()),
            Self::Spread(Spread { stdev: None, .. }) if mean.abs_diff(min.midpoint(max)) > 1 => {
                Err(format!(
                    "lengths spread evenly from {min} to {max} do not have the mean {mean}: add `stdev`"
                ))
            }
            _ => Ok(self),
        }
    }
}

/// `1000`, or `500..1500` for a uniform spread.
impl FromStr for Length {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let tokens = |part: &str| {
            part.trim().parse().map_err(|_| format!("`{text}` is not a whole number of tokens"))
        };
        match text.split_once("..") {
            Some((min, max)) => {
                let (min, max) = (Some(tokens(min)?), Some(tokens(max)?));
                Self::Spread(Spread { min, max, ..Spread::default() })
            }
            None => Self::Fixed(tokens(text)?),
        }
        .checked()
    }
}

impl<'de> Deserialize<'de> for Length {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            map @ Value::Object(_) => {
                Self::Spread(Spread::deserialize(map).map_err(de::Error::custom)?).checked()
            }
            other => as_text(other).parse(),
        }
        .map_err(de::Error::custom)
    }
}

impl JsonSchema for Length {
    fn schema_name() -> Cow<'static, str> {
        "Length".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let range = json_schema!({ "type": "string", "title": "range", "examples": ["500..1500"] });
        json_schema!({ "anyOf": [generator.subschema_for::<u32>(), range, generator.subschema_for::<Spread>()] })
    }
}

/// A number of requests, or a multiple of a point's load.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Count {
    Fixed(u64),
    TimesLoad(f64),
}

impl Count {
    /// The count at this many streams, or requests per second.
    pub fn at(self, load: f64) -> u64 {
        match self {
            Self::Fixed(count) => count,
            Self::TimesLoad(factor) => (factor * load).ceil() as u64,
        }
    }
}

impl FromStr for Count {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let typed = text.to_lowercase().replace(' ', "");
        let is_load = |name: &str| ["concurrency", "rate", "load"].contains(&name);
        let times = |factor: &str| {
            factor.parse().ok().filter(|factor| (1e-6..=1e9).contains(factor)).map(Self::TimesLoad)
        };
        match typed.split_once('*') {
            Some((factor, name)) | Some((name, factor)) if is_load(name) => times(factor),
            None if is_load(&typed) => times("1"),
            _ => typed.parse().ok().map(Self::Fixed),
        }
        .ok_or_else(|| format!("`{text}` is not a count such as 100 or 10*concurrency"))
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(count) => write!(f, "{count}"),
            Self::TimesLoad(factor) => write!(f, "{factor}*concurrency"),
        }
    }
}

/// A pause, or a distribution of pauses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pause {
    Fixed(HumanDuration),
    Exponential(HumanDuration),
    Uniform(HumanDuration, HumanDuration),
}

impl Pause {
    pub fn draw(self, random: &mut impl Rng) -> Duration {
        match self {
            Self::Fixed(pause) => pause.0,
            Self::Exponential(mean) => mean.0.mul_f64(random.sample(Exp1)),
            Self::Uniform(min, max) => random.random_range(min.0..=max.0),
        }
    }
}

impl FromStr for Pause {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let typed = text.trim().to_lowercase();
        match typed.split_once(':').unwrap_or(("const", &typed)) {
            ("const", "none") => Some(Self::Fixed(HumanDuration::default())),
            ("const", pause) => pause.parse().ok().map(Self::Fixed),
            ("exp", mean) => mean.parse().ok().map(Self::Exponential),
            ("uniform", range) => range.split_once("..").and_then(|(min, max)| {
                let (min, max) = (min.parse().ok()?, max.parse().ok()?);
                (min <= max).then_some(Self::Uniform(min, max))
            }),
            _ => None,
        }
        .ok_or_else(|| format!("`{text}` is not a pause such as 2s, exp:1.5s or uniform:1s..3s"))
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(pause) => write!(f, "{pause}"),
            Self::Exponential(mean) => write!(f, "exp:{mean}"),
            Self::Uniform(min, max) => write!(f, "uniform:{min}..{max}"),
        }
    }
}

pub(super) fn as_text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

macro_rules! written_as_text_or_number {
    ($name:ident, $title:literal, $example:literal) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                as_text(Value::deserialize(deserializer)?).parse().map_err(de::Error::custom)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": ["string", "number"], "title": $title, "examples": [$example] })
            }
        }
    };
}
written_as_text_or_number!(Count, "count", "10*concurrency");
written_as_text_or_number!(Pause, "pause", "exp:1.5s");

#[cfg(test)]
mod tests {
    use super::*;
    use rand::SeedableRng;
    use serde_json::json;

    #[test]
    fn lengths_follow_their_distribution() {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        for (length, range, mean) in [
            (json!(7), 7..=7, 7.0),
            (json!({ "mean": 7 }), 7..=7, 7.0),
            (json!({ "min": 10, "max": 20 }), 10..=20, 15.0),
            (json!({ "mean": 512, "stdev": 128, "min": 1, "max": 1024 }), 1..=1024, 512.0),
        ] {
            let length = Length::deserialize(length).unwrap();
            let drawn: Vec<_> = (0..4000).map(|_| length.draw(&mut random)).collect();
            assert!(drawn.iter().all(|tokens| range.contains(tokens)));
            let drawn_mean = f64::from(drawn.iter().sum::<u32>()) / 4000.0;
            assert!((drawn_mean / mean - 1.0).abs() < 0.02, "{length:?}: {drawn_mean}");
        }
    }

    #[test]
    fn lengths_that_contradict_themselves_are_refused() {
        for length in
            [json!(0), json!({}), json!({ "min": 9, "max": 2 }), json!({ "mean": 5, "max": 99 })]
        {
            assert!(Length::deserialize(&length).is_err(), "{length}");
        }
    }

    #[test]
    fn counts_scale_with_the_load() {
        for (text, count) in [("12", 12), ("10*concurrency", 80), ("Rate * 2.5", 20), ("load", 8)] {
            assert_eq!(text.parse::<Count>().unwrap().at(8.0), count);
        }
        assert!("10*gpus".parse::<Count>().is_err());
    }

    #[test]
    fn pauses_survive_printing() {
        for text in ["none", "2s", "const:1500ms", "exp:1.5", "uniform:1s..3s"] {
            let pause: Pause = text.parse().unwrap();
            assert_eq!(pause.to_string().parse(), Ok(pause));
        }
        assert!("uniform:3s..1s".parse::<Pause>().is_err());
    }
}
