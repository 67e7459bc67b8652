//! Each role's own figures, and proof that KV blocks went from the prefill to the decode servers.

use super::{Window, gpu, routing::counted_around, server, set};
use crate::{
    catalogue::{KV_TRANSFER_FAILURES, KV_TRANSFERS},
    recording::Session,
    subject::{ROLE_LABEL, Subject},
};
use benchloom_results::{Flag, Point};

/// A router hands over all requests or none. The slack is for prompts that a decode server has cached
/// itself, and for SGLang's data-parallel ranks on other nodes, which its page does not count.
const LEAST_SHARE: f64 = 0.1;

pub(super) fn add(point: &mut Point, session: &Session) {
    for (name, role) in &session.subject.roles {
        let tracks = session.tracks.iter().filter(|it| it.labels.get(ROLE_LABEL) == Some(name));
        let subject = Subject { pages: role.pages, ..session.subject.clone() };
        let own = Session { subject, tracks: tracks.cloned().collect(), ..Session::default() };
        // What is missing or doubtful has been said of the whole deployment.
        let (started_at, ended_at) = (point.started_at, point.ended_at);
        let (mut part, mut notes) =
            (Point { started_at, ended_at, ..Point::default() }, Vec::new());
        gpu::add(&mut part, &own, Some(role.gpus), false, &mut notes);
        server::add(&mut part, &own, &mut notes);
        for (metric, value) in part.metrics.into_iter().filter(|(_, value)| value.is_some()) {
            set(point, &format!("{name}_{metric}"), value);
        }
    }
    if session.subject.is_disaggregated() {
        prove_transfers(point, session);
    }
}

fn prove_transfers(point: &mut Point, session: &Session) {
    let window = Window::of(point);
    let counts = |names: &[&str]| -> Vec<f64> {
        let tracks = session.tracks.iter().filter(|track| track.name == names[0]);
        tracks.filter_map(|track| counted_around(&track.samples, window)).collect()
    };
    let (transfers, failures) = (counts(KV_TRANSFERS), counts(KV_TRANSFER_FAILURES));
    let is_complete = !transfers.is_empty() && transfers.len() >= session.subject.pages;
    let (transfers, failures): (f64, f64) = (transfers.iter().sum(), failures.iter().sum());
    set(point, "kv_transfers", is_complete.then_some(transfers));
    set(point, "kv_transfer_failures", is_complete.then_some(failures));
    if failures > 0.0 {
        point.flag(Flag::KvTransferFailed);
    }
    if transfers < LEAST_SHARE * point.requests.ok as f64 {
        point.flag(if is_complete { Flag::KvNotTransferred } else { Flag::KvTransferUnproven });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::Track;

    /// Each of two servers has counted so many transfers and failures, or has no such counters.
    fn flags(servers: [Option<(f64, f64)>; 2]) -> Vec<Flag> {
        let at = |second| jiff::Timestamp::from_second(second).unwrap();
        let mut point = Point { started_at: at(10), ended_at: at(20), ..Point::default() };
        point.requests.ok = 100;
        let track = |names: &[&str], count: f64| Track {
            name: names[0].into(),
            samples: vec![(9.0, 500.0), (21.0, 500.0 + count)],
            ..Track::default()
        };
        let tracks = servers.into_iter().flatten().flat_map(|(transfers, failures)| {
            [track(KV_TRANSFERS, transfers), track(KV_TRANSFER_FAILURES, failures)]
        });
        let subject = Subject { pages: 2, ..Subject::default() };
        prove_transfers(
            &mut point,
            &Session { subject, tracks: tracks.collect(), ..Session::default() },
        );
        point.flags
    }

    #[test]
    fn a_point_is_flagged_unless_transfers_were_counted_during_it() {
        let idle = Some((0.0, 0.0));
        assert_eq!(flags([idle, Some((100.0, 0.0))]), []);
        assert_eq!(flags([None, Some((100.0, 0.0))]), []);
        assert_eq!(flags([idle, Some((1.0, 0.0))]), [Flag::KvNotTransferred]);
        assert_eq!(flags([idle, Some((99.0, 1.0))]), [Flag::KvTransferFailed]);
        assert_eq!(flags([idle, None]), [Flag::KvTransferUnproven]);
        assert_eq!(flags([None, None]), [Flag::KvTransferUnproven]);
    }
}
