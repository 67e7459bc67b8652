use super::*;
use crate::{Api, Keep, Reply};
use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpListener},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    thread,
};

const REQUEST: &[u8] = b"POST / HTTP/1.1\r\n\r\n";
const TOKEN: &str = r#"{"choices":[{"delta":{"content":"a"}}]}"#;
const FINISH: &str = r#"{"choices":[{"delta":{},"finish_reason":"stop"}]}"#;
const USAGE: &str = r#"{"choices":[],"usage":{"completion_tokens":1}}"#;

/// Answers each request with these events, and counts the requests.
fn server(events: &[&str], ends_response: bool) -> (SocketAddr, Arc<AtomicU32>) {
    let body: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
    let end = if ends_response { "0\r\n\r\n" } else { "" };
    let response = format!(
        "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n{end}",
        body.len()
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let requests = Arc::new(AtomicU32::new(0));
    let counted = Arc::clone(&requests);
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let (response, counted) = (response.clone(), Arc::clone(&counted));
            thread::spawn(move || {
                while stream.read_exact(&mut [0; REQUEST.len()]).is_ok() {
                    counted.fetch_add(1, Ordering::SeqCst);
                    stream.write_all(response.as_bytes()).unwrap();
                }
            });
        }
    });
    (address, requests)
}

fn pool_sending_to(addresses: Vec<SocketAddr>) -> (Pool<()>, Vec<String>) {
    let (mut pool, _) = Pool::new().unwrap();
    let endpoint = Endpoint::at("pods", addresses).unwrap();
    let notes = endpoint.notes.clone();
    pool.add_endpoint(endpoint);
    (pool, notes)
}

/// Sends one request, and serves the pool until `is_ready`.
fn ask(pool: &mut Pool<()>, clock: &Clock, is_ready: impl Fn(&Pool<()>) -> bool) {
    let reply = Reply::new(Api::Chat, Keep::default());
    pool.send(Exchange::new((), REQUEST.into(), reply, clock.now()), clock);
    while !is_ready(pool) {
        assert!(clock.now() < 60_000_000, "the reply never ended");
        pool.wait(clock.now() + 100_000, clock).unwrap();
    }
}

#[test]
fn the_addresses_of_one_name_share_the_load_and_a_dead_one_is_named() {
    let servers = [(); 3].map(|()| server(&[TOKEN, "[DONE]"], true));
    let dead = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let (mut pool, notes) =
        pool_sending_to(servers.iter().map(|server| server.0).chain([dead]).collect());
    pool.connect(0, 1).unwrap();
    let clock = Clock::start();
    for sent in 1..=12 {
        ask(&mut pool, &clock, |pool| pool.ended.len() == sent);
    }
    assert_eq!(servers.map(|server| server.1.load(Ordering::SeqCst)), [4; 3]);
    assert_eq!(notes, ["pods has 4 addresses, and the load was spread over the 3 that answered"]);
    assert_eq!(pool.connections.len(), 3);
}

#[test]
fn a_response_that_is_left_open_ends_with_its_reply() {
    for events in [&[TOKEN, "[DONE]"][..], &[TOKEN, FINISH, USAGE]] {
        let (mut pool, _) = pool_sending_to(vec![server(events, false).0]);
        // Nothing here calls `expire`, which the generator does only ten times a second.
        ask(&mut pool, &Clock::start(), |pool| !pool.ended.is_empty());
        let Exchange { reply, cut_off, .. } = &pool.ended[0];
        assert_eq!((&reply.error, *cut_off, reply.done_at), (&None, false, reply.first_token_at));
        assert!(pool.connections.is_empty() && pool.lingering.is_empty());
    }
}

#[test]
fn a_stream_that_goes_quiet_after_its_finish_reason_has_succeeded() {
    let (mut pool, _) = pool_sending_to(vec![server(&[TOKEN, FINISH], false).0]);
    let clock = Clock::start();
    let has_finished = |exchange: &Exchange<()>| exchange.reply.finish_reason.is_some();
    ask(&mut pool, &clock, |pool| pool.in_flight().any(has_finished));
    pool.expire(clock.now() + LAST_EVENT_TIMEOUT + 1, |_| false);
    let Exchange { reply, cut_off, .. } = &pool.ended[0];
    assert_eq!((&reply.error, *cut_off, reply.done_at), (&None, false, reply.first_token_at));
}
