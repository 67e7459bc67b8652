//! The one path from requests to a stored point, whichever generator sent them.
//!
//! Each request goes into a [`Tally`], which gives a point with its objectives and flags. [`verdict`]
//! says whether that point may stand, and [`Points`] keeps it for a resume.

mod pace;
mod point;
mod points;
mod tally;

pub(crate) use benchloom_wire::{Failure, Samples};
pub(crate) use pace::Pace;
pub(crate) use point::{FEWEST_SAMPLES, KEY_HINT, SLO_MET, Window, verdict, wants_a_key};
pub(crate) use points::{Points, Round, is_breakdown};
pub(crate) use tally::{Ending, Observation, Tally, Total, arrived_together};
