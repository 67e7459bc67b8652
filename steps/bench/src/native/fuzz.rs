//! Seeded damage to what servers and users send. Nothing may panic, and what is accepted must hold up.

use super::{data, traffic::Random};
use crate::workload::{Api, Count, Length, Level, Pause, Rate, Workload};
use benchloom_wire::{Framing, Keep, Reply};
use rand::{Rng, seq::IndexedRandom};
use serde_json::{Value, json};

const CASES: u64 = 3000;

/// Deletes, repeats, overwrites or inserts in a few places.
fn damage(bytes: &[u8], inserts: &[&str], random: &mut Random) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..random.random_range(0..4) {
        let from = random.random_range(0..=bytes.len());
        let to = (from + random.random_range(0..12)).min(bytes.len());
        let replacement = match random.random_range(0..4) {
            0 => Vec::new(),
            1 => bytes[from..to].repeat(2),
            2 => (from..to).map(|_| random.random()).collect(),
            _ => [inserts.choose(random).unwrap().as_bytes(), &bytes[from..to]].concat(),
        };
        bytes.splice(from..to, replacement);
    }
    bytes
}

/// All that is concluded from a response which arrives in pieces of at most `longest` bytes.
fn conclusion(mut response: &[u8], longest: usize, random: &mut Random) -> Value {
    let (mut framing, mut reply) =
        (Framing::new(false), Reply::new(Api::Chat, Keep { text: true, body: true }));
    while !response.is_empty() && !framing.is_done() {
        let (mut read, rest) =
            response.split_at(random.random_range(1..=longest).min(response.len()));
        response = rest;
        loop {
            match framing.next_piece(&mut read) {
                Ok(Some(piece)) => reply.feed(piece, framing.status, 5),
                Ok(None) => break,
                Err(_) => return "malformed".into(),
            }
        }
    }
    reply.end(5);
    match reply.error {
        Some(_) => "failed".into(),
        None => json!([
            reply.plain_text(),
            reply.chunks(),
            reply.tokens(),
            reply.time_per_token(),
            reply.json_at("/usage")
        ]),
    }
}

fn stream(texts: &[String], with_ids: bool) -> String {
    let event = |(id, text)| json!({ "id": if with_ids { id } else { 0 }, "choices": [{ "delta": { "content": text } }] });
    let last =
        json!({ "choices": [{ "finish_reason": "stop" }], "usage": { "completion_tokens": 9 } });
    let events = texts.iter().enumerate().map(event).chain([last]);
    events.map(|event| format!("data: {event}\n\n")).collect::<String>() + "data: [DONE]\n\n"
}

fn texts(random: &mut Random) -> Vec<String> {
    let parts = ["a", " ", "中", "\"", "\\", "\n", "\"}}]}", "data: ", "[DONE]", "\u{1}", "😀"];
    (0..6)
        .map(|_| (0..random.random_range(0..3)).map(|_| *parts.choose(random).unwrap()).collect())
        .collect()
}

#[test]
fn the_short_cut_for_similar_events_agrees_with_parsing_them() {
    for seed in 0..CASES / 3 {
        let mut random = Random::new(&[seed]);
        let texts = texts(&mut random);
        // An id that changes makes every event differ from the last outside its text.
        let [quick, parsed] = [false, true].map(|with_ids| {
            let response = format!("HTTP/1.1 200 OK\r\n\r\n{}", stream(&texts, with_ids));
            conclusion(response.as_bytes(), 200, &mut random)
        });
        assert_eq!((&quick, &quick[0]), (&parsed, &json!(texts.concat())), "seed {seed}");
    }
}

#[test]
fn a_damaged_response_reads_the_same_wherever_it_is_split() {
    let inserts = [
        "\n",
        "\r\n",
        "data:",
        "\"",
        "\\",
        "{",
        "event: error\n",
        "99999999999999999999",
        "null",
        "\u{feff}",
    ];
    let mut accepted = 0;
    for seed in 0..CASES {
        let mut random = Random::new(&[seed]);
        let body = damage(stream(&texts(&mut random), false).as_bytes(), &inserts, &mut random);
        let mut response = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n".to_vec();
        for chunk in body.chunks(97).chain([&[][..]]) {
            response.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
        }
        if seed % 2 == 0 {
            response = damage(&response, &inserts, &mut random);
        }
        let whole = conclusion(&response, usize::MAX, &mut random);
        assert_eq!(whole, conclusion(&response, 9, &mut random), "seed {seed}");
        accepted += u64::from(whole.is_array());
    }
    assert!(
        (CASES / 10..CASES * 9 / 10).contains(&accepted),
        "{accepted} is too lopsided to test much"
    );
}

#[test]
fn a_damaged_spec_is_refused_or_means_what_it_prints() {
    let specs = [
        "100rps",
        "closed:1,32@2m",
        "gamma:2,4:0.5",
        "ramp-poisson:0.5..20:30s",
        "sweep:1,5@1s",
        "trace:2",
        "10*rate",
        "uniform:1s..3s",
        "5..90",
    ];
    let inserts = [
        ",",
        ":",
        "..",
        "@",
        "0",
        "1e308",
        "-",
        "nan",
        "inf",
        "1e-320",
        " ",
        "é",
        "99999999999999999999",
        "h",
        "*",
    ];
    let mut accepted = 0;
    for seed in 0..CASES * 3 {
        let mut random = Random::new(&[seed]);
        let text = damage(specs.choose(&mut random).unwrap().as_bytes(), &inserts, &mut random);
        let text = String::from_utf8_lossy(&text);
        if let Ok(rate) = text.parse::<Rate>() {
            let levels = |rate| Workload { rate: Some(rate), ..Workload::default() }.levels();
            let printed: Vec<_> = levels(rate.clone()).iter().map(Level::to_string).collect();
            assert_eq!(levels(Rate::parse_all(&printed).unwrap()), levels(rate.clone()), "{text}");
            assert!(
                levels(rate)
                    .iter()
                    .all(|level| level.shape.value() > 0.0 && level.shape.value().is_finite())
            );
            accepted += 1;
        }
        if let Ok(count) = text.parse::<Count>() {
            assert_eq!(count.to_string().parse(), Ok(count), "{text}");
        }
        if let Ok(length) = text.parse::<Length>() {
            assert!((length.min()..=length.max()).contains(&length.draw(&mut random)), "{text}");
        }
        if let Ok(pause) = text.parse::<Pause>() {
            pause.draw(&mut random);
        }
    }
    assert!(accepted > CASES / 3, "{accepted}");
}

#[test]
fn a_damaged_data_file_is_read_or_refused_by_line() {
    let request = json!({ "t": 1, "in": 70, "out": 1, "hash_ids": [1] });
    let files = [
        ("d.jsonl", json!({ "prompt": "é", "max_tokens": 5 }).to_string()),
        ("d.jsonl", json!({ "timestamp": 5, "input_length": 600, "output_length": 2, "hash_ids": [0, 1] }).to_string()),
        ("d.jsonl", json!({ "block_size": 64, "requests": [request, { "t": 2, "requests": [request] }] }).to_string()),
        ("d.jsonl", json!({ "conversations": [{ "from": "human", "value": "a" }, { "from": "gpt", "value": "b" }] }).to_string()),
        ("d.jsonl", json!({ "t_rel": 0.5, "url": "http://host/a?b", "params": { "c": 1 }, "body_b64": "e30=" }).to_string()),
        ("d.csv", "prompt,max_tokens\n\"a,\né\",5".into()),
    ];
    let inserts = ["-", "e99", "0", "4294967295", "\"", "[", "null", "\n", ",", "\u{feff}"];
    let folder = tempfile::tempdir().unwrap();
    for seed in 0..CASES {
        let mut random = Random::new(&[seed]);
        let (name, row) = files.choose(&mut random).unwrap();
        let path = folder.path().join(name);
        std::fs::write(&path, damage(format!("{row}\n{row}\n").as_bytes(), &inserts, &mut random))
            .unwrap();
        let workload: Workload =
            serde_json::from_value(json!({ "data": { "path": name } })).unwrap();
        let dataset = data::Dataset {
            path: &path,
            data: workload.data.as_ref().unwrap(),
            workload: &workload,
            tokenizer: None,
            project_dir: folder.path(),
            demand: data::Demand::default(),
        };
        let loaded = dataset.load(&mut |conversation| {
            assert!(!conversation.turns.is_empty(), "seed {seed}");
            Ok(())
        });
        match loaded {
            Ok(loaded) => assert!(loaded.conversations > 0, "seed {seed}"),
            Err(error) => assert!(
                [", line ", ", row ", "has no r", "may be seconds"]
                    .iter()
                    .any(|part| error.message.contains(part)),
                "seed {seed}: {error}"
            ),
        }
    }
}
