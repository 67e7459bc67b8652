//! Faults that users of other load generators have met.

use super::{
    arguments, bench, bench_in, counts, is_flagged, lines, mock::Mock, number, points, rows,
};
use crate::support::{Background, Project, Sim, free_port, wait_until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
};

#[test]
fn the_first_token_is_reasoning_and_not_the_role() {
    let mock = Mock::start(|_, answer| {
        answer
            .delta(json!({ "role": "assistant" }))
            .pause(100)
            .delta(json!({ "reasoning_content": "hm" }));
        answer.pause(200).tokens(1).finish(2);
    });
    let point = &points(&mock.url, json!({ "requests": 1, "output_tokens": 2 }))[0];
    assert!(
        number(point, "/ttft_ms/min") >= 100.0 && number(point, "/first_answer_ms/min") >= 300.0
    );
    assert_eq!(point["itl_ms"]["count"], 1);
}

#[test]
fn an_error_inside_a_200_is_a_failure_and_its_message_is_kept() {
    let mock = Mock::start(|asked, answer| match asked.number {
        1 | 4 => answer
            .tokens(2)
            .event(json!({ "error": { "message": "boom", "code": 500 } }))
            .event("[DONE]")
            .end(),
        7 => answer.tokens(2).event(json!({ "error": "boom" })).event("[DONE]").end(),
        _ => answer.pause(20).tokens(4).finish(4),
    });
    let result = bench(&mock.url, json!({ "requests": 10, "output_tokens": 4 }))
        .exits(1)
        .says("3 failed: boom")
        .json();
    let point = &result["points"][0];
    assert_eq!(
        (counts(point), &point["e2e_ms"]["count"], &point["output_tokens"]),
        ([7, 3, 0], &json!(7), &json!(28))
    );
    assert!(number(point, "/e2e_ms/min") >= 20.0);
}

#[test]
fn a_truncated_stream_fails_and_a_short_one_is_flagged() {
    let mock = Mock::start(|asked, answer| match asked.number {
        0 => answer.tokens(10).end(),
        1 => answer.tokens(10).close(),
        _ => answer.tokens(10).finish(10),
    });
    let result = bench(&mock.url, json!({ "requests": 5, "output_tokens": 1024 }))
        .exits(1)
        .says("cut short")
        .json();
    assert_eq!((counts(&result["points"][0]), mock.asked().len()), ([3, 2, 0], 5));
    assert!(is_flagged(&result["points"][0], "outputs_short"));
}

#[test]
fn a_stall_shows_in_the_gaps_and_not_only_in_their_mean() {
    let mock = Mock::start(|_, answer| answer.tokens(50).pause(1010).tokens(51).finish(101));
    let point = &points(&mock.url, json!({ "requests": 1, "output_tokens": 101 }))[0];
    let (longest, mean) = (number(point, "/itl_ms/max"), number(point, "/tpot_ms/mean"));
    assert_eq!(point["itl_ms"]["count"], 100);
    assert!(
        (mean - number(point, "/itl_ms/mean")).abs() < 0.002
            && number(point, "/itl_ms/p50") <= mean
    );
    // A generator that was itself held up through the stall must say so.
    assert!(longest >= 505.0 || is_flagged(point, "client_saturated"), "{point:#}");
}

#[test]
fn no_prompt_repeats_across_warmups_points_or_runs_unless_asked() {
    let sim = Sim::start(&["--ttft", "0", "--tpot", "0"]);
    let workload = json!({ "rate": "closed:1,2,3", "requests": 6, "warmup_requests": 2, "output_tokens": 1, "seed": 7 });
    let cached = |workload: &Value| {
        points(&sim.url, workload.clone())
            .iter()
            .map(|point| number(point, "/cached_tokens"))
            .sum::<f64>()
    };
    let mut fixed = workload.clone();
    fixed["same_text"] = true.into();
    assert_eq!([cached(&workload), cached(&workload), cached(&fixed)], [0.0; 3]);
    let again = &points(&sim.url, fixed)[2];
    assert!(
        is_flagged(again, "unplanned_cache_hits")
            && number(again, "/metrics/cache_hit_share") > 0.9
    );
}

#[test]
fn shards_send_the_distinct_prompts_of_one_generator() {
    let prompts = |shards: u32| {
        let mock = Mock::start(|_, answer| answer.say("x"));
        let workload = json!({ "rate": "closed:4", "requests": 40, "shards": shards, "same_text": true, "prompt_tokens": 16 });
        let point = &points(&mock.url, workload)[0];
        assert_eq!((counts(point), &point["ttft_ms"]["count"]), ([40, 0, 0], &json!(40)));
        mock.asked().iter().map(|asked| asked.prompt()).collect::<HashSet<_>>()
    };
    let sharded = prompts(3);
    assert_eq!((sharded.len(), sharded), (40, prompts(1)));
}

#[test]
fn a_stream_that_arrives_byte_by_byte_keeps_its_text() {
    let mock = Mock::start(|_, answer| {
        let events = ["a", " 中", " b"]
            .map(|text| format!("data: {}\n\n", json!({ "choices": [{ "text": text }] })));
        for byte in format!("HTTP/1.1 200 OK\r\n\r\n{}data: [DONE]\n\n", events.concat()).bytes() {
            answer.raw([byte]).pause(1);
        }
        answer.close();
    });
    let project = Project::new();
    bench_in(&project, &mock.url, json!({ "requests": 1, "record": true }))
        .exits(0)
        .says("tokens_uncounted");
    let row = &rows(&project, "out/point-1/requests.jsonl")[0];
    assert_eq!((&row["text"], &row["output_tokens"]), (&json!("a 中 b"), &json!(3)));
}

#[test]
fn a_trace_with_no_other_option_replays_whole_and_on_time() {
    let (project, mock) = (Project::new(), Mock::start(|_, answer| answer.say("x")));
    let row = |n: u64| json!({ "timestamp": n * 20, "input_length": n + 1, "output_length": 1, "hash_ids": [n] });
    project.write("trace.jsonl", lines((0..25).map(row)));
    project
        .engine(&["bench", &mock.url, "--data", "trace.jsonl", "--out", "out"])
        .exits(0)
        .says("trace 1");
    let mut sent = rows(&project, "out/point-1/requests.jsonl");
    sent.sort_by_key(|row| row["line"].as_u64());
    let due_ms: Vec<_> =
        sent.iter().map(|row| (number(row, "/due_s") * 1e3).round() as u64).collect();
    assert_eq!(due_ms, (0..25).map(|n| n * 20).collect::<Vec<_>>());
    assert!(sent.iter().all(|row| number(row, "/sent_s") >= number(row, "/due_s")));
    assert_eq!(
        mock.asked().iter().map(|asked| asked.prompt().split(' ').count()).sum::<usize>(),
        25 * 26 / 2
    );
}

#[test]
fn slow_preparation_takes_nothing_from_the_window() {
    let data =
        Mock::start(|_, answer| answer.pause(1200).whole(200, &"\"a prompt\"\n".repeat(100)));
    let mock = Mock::start(|_, answer| answer.say("x"));
    let workload = json!({ "rate": 50, "duration": 1, "grace": "5m", "data": { "path": format!("{}/rows.jsonl", data.url) } });
    assert_eq!(counts(&points(&mock.url, workload)[0]), [50, 0, 0]);
}

#[test]
fn a_stuck_stream_is_cut_off_and_the_sweep_goes_on() {
    let third_requests = AtomicU32::new(0);
    let mock = Mock::start(move |asked, answer| {
        if asked.headers["x-index"] == "2" && third_requests.fetch_add(1, Ordering::SeqCst) == 1 {
            answer.tokens(1).hang();
        } else {
            answer.say("x");
        }
    });
    let headers = json!({ "x-index": "${index}" });
    let workload = json!({ "rate": "sweep:50,50,50@100ms", "grace": "4s", "headers": headers });
    let stages = points(&mock.url, workload);
    assert_eq!(stages.iter().map(counts).collect::<Vec<_>>(), [[5, 0, 0], [4, 0, 1], [5, 0, 0]]);
}

#[test]
fn a_server_that_never_answers_gives_no_figures() {
    let mock = Mock::start(|_, answer| answer.tokens(1).hang());
    bench(&mock.url, json!({ "duration": "100ms", "grace": 0 }))
        .exits(1)
        .says("no request finished");
    bench(&mock.url, json!({ "requests": 1, "timeout": "100ms" }))
        .exits(1)
        .says("passed its `timeout`");
}

#[test]
fn an_interrupted_sweep_keeps_its_points_and_leaves_no_load() {
    let hung_up = Arc::new(AtomicBool::new(false));
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let noted = hung_up.clone();
        let mock = Mock::start(move |asked, answer| match asked.number {
            0..4 => answer.say("x"),
            _ => {
                answer.hang();
                noted.store(true, Ordering::SeqCst);
            }
        });
        let project = Project::new();
        let workload = json!({ "rate": "closed:1,2,1", "requests": 2, "timeout": "1h" });
        let running = Background::start(project.command(&[]).args(arguments(&mock.url, &workload)));
        wait_until("the third point has begun", || mock.asked().len() == 5);
        running.signal(signal);
        let finished = running.wait();
        wait_until("the generator hangs up", || hung_up.swap(false, Ordering::SeqCst));
        if signal == Signal::SIGINT {
            assert_eq!(finished.exits(130).json()["points"].as_array().unwrap().len(), 2);
            assert_eq!(rows(&project, "out/point-2/requests.jsonl").len(), 2);
        }
    }
}

#[test]
fn a_failing_server_stops_the_benchmark_early() {
    let mock = Mock::start(|_, answer| answer.whole(503, r#"{"error":{"message":"no workers"}}"#));
    let result = bench(&mock.url, json!({ "rate": "closed:1,2", "duration": "1h" }))
        .exits(1)
        .says("HTTP 503: no workers")
        .json();
    let point = &result["points"][0];
    assert_eq!(
        (counts(point), &point["requests_per_s"], &point["ttft_ms"]),
        ([0, 11, 0], &Value::Null, &Value::Null)
    );
    assert_eq!(result["points"].as_array().unwrap().len(), 1);
}

#[test]
fn a_server_that_drops_kept_connections_fails_no_request() {
    let mock = Mock::start(|_, answer| {
        answer.say("x");
        answer.close();
    });
    let project = Project::new();
    let result = bench_in(&project, &mock.url, json!({ "requests": 30 })).exits(0).json();
    assert_eq!(counts(&result["points"][0])[0], mock.asked().len() as u64);
    // A close that a busy machine delayed by a second rightly counts as the server's failure.
    let rows = rows(&project, "out/point-1/requests.jsonl");
    assert_eq!(rows.len(), 30);
    for row in rows {
        assert!(row["outcome"] == "ok" || number(&row, "/e2e_ms") >= 1000.0, "{row}");
    }
}

#[test]
fn an_endless_event_is_refused() {
    let mock = Mock::start(|_, answer| {
        answer.raw("HTTP/1.1 200 OK\r\n\r\ndata: ").raw(vec![b'a'; 17 << 20]).hang()
    });
    bench(&mock.url, json!({ "requests": 1 })).exits(1).says("an event larger than 16 MiB");
}

#[test]
fn an_alias_needs_no_tokenizer_and_a_missing_one_is_named_before_any_load() {
    let (project, mock) = (Project::new(), Mock::start(|_, answer| answer.say("x")));
    let alias = ["bench", &mock.url, "--model", "my-alias", "--requests", "1"];
    project
        .engine(&[&alias[..], &["--tokenizer", "./missing"]].concat())
        .exits(1)
        .says("`workload.tokenizer`");
    assert!(mock.asked().is_empty());
    project.engine(&alias).exits(0).says("token counts are the server's");
    assert_eq!(mock.asked()[0].json()["model"], "my-alias");
}

#[test]
fn bad_input_is_refused_before_any_load() {
    let (project, mock) = (Project::new(), Mock::start(|_, answer| answer.say("x")));
    project.write("rows.jsonl", "\"fine\"\n{\"prompt\": \n");
    for (flags, message) in [
        (["--rate", "posson:8"], "`posson:8` is not a rate spec"),
        (["--data", "rows.jsonl"], "rows.jsonl, line 2"),
        (["--data", "absent.jsonl"], "cannot read absent.jsonl"),
        (["--set", "duraton=5"], "unknown field `duraton`"),
        (["--set", "headers.x=${sesion}"], "`${sesion}` is no placeholder"),
        (["--set", "extract.x=regex:("], "workload.extract.x"),
        (["--out", "."], "not empty"),
    ] {
        project.engine(&["bench", &mock.url, flags[0], flags[1]]).exits(2).says(message);
    }
    assert!(mock.asked().is_empty());
    project.engine(&["bench", "localhost:8000"]).exits(2).says("is not an address");
    let closed = format!("http://127.0.0.1:{}", free_port());
    project
        .engine(&["bench", &closed, "--model", "m"])
        .exits(1)
        .says(&format!("cannot connect to {closed}"));
}

#[test]
fn a_refused_key_says_how_to_give_one() {
    let server = Mock::start(|_, answer| answer.whole(401, "no key"));
    for more in [&[][..], &["--model", "m", "--concurrency", "2", "--requests", "2"]] {
        let bench = [&["bench", &server.url][..], more].concat();
        Project::new().engine(&bench).exits(1).says("--api-key-env");
    }
}
