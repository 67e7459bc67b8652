//! From bytes on a socket to the timed facts of one reply.
//!
//! It runs for every chunk, so it is a crate of its own, which a release build optimises fully.

mod api;
mod clock;
mod connection;
mod endpoint;
mod event;
mod framing;
mod generated;
mod pattern;
mod pool;
mod reply;
mod samples;
mod socket;
mod streamed;

pub use api::Api;
pub use clock::{Clock, Micros, micros, millis, seconds};
pub use connection::{Exchange, ReadStats};
pub use endpoint::Endpoint;
pub use framing::Framing;
pub use pool::Pool;
pub use reply::{Failure, Keep, Reply};
pub use samples::Samples;
