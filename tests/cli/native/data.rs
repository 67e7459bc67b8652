//! Prompts and traces from files.

use super::{arguments, bench_in, is_flagged, lines, mock::Mock, number, rows};
use crate::support::{Finished, Project, Sim};
use serde_json::{Value, json};

#[test]
fn each_point_goes_on_to_new_rows_and_says_when_they_repeat() {
    let (project, mock) = (Project::new(), Mock::start(|_, answer| answer.say("x")));
    project.write(
        "rows.jsonl",
        lines((0..5).map(|n| json!({ "prompt": n.to_string(), "top_p": 0.5, "answer": "hidden" }))),
    );
    let workload =
        json!({ "rate": "closed:1,1,1", "requests": 2, "data": { "path": "rows.jsonl" } });
    let result = bench_in(&project, &mock.url, workload).exits(0).json();
    assert_eq!(mock.asked().iter().map(|asked| asked.prompt()).collect::<String>(), "012340");
    assert_eq!(
        [0, 1, 2].map(|point| is_flagged(&result["points"][point], "repeated_prompts")),
        [false, false, true]
    );
    let body = mock.asked()[0].json();
    assert_eq!(
        (&body["top_p"], body.get("answer"), body.get("ignore_eos")),
        (&json!(0.5), None, None)
    );

    bench_in(&project, &mock.url, json!({ "requests": 9, "data": { "path": "rows.jsonl" } }))
        .exits(0)
        .says("data_ran_out");
    bench_in(
        &project,
        &mock.url,
        json!({ "requests": 9, "data": { "path": "rows.jsonl", "repeat": true } }),
    )
    .exits(0);
    assert_eq!(mock.asked().len(), 6 + 5 + 9);
}

#[test]
fn planned_prefixes_are_what_the_server_caches() {
    let (project, sim) = (Project::new(), Sim::start(&["--ttft", "0", "--tpot", "0"]));
    let blocks = |ids: [u32; 2]| json!({ "timestamp": 0, "input_length": 1000, "output_length": 2, "hash_ids": ids });
    project.write("trace.jsonl", lines([[0, 1], [0, 2], [3, 1]].map(blocks)));
    let words = |word: &str| vec![word; 64].join(" ");
    let messages = ["user", "assistant", "user", "assistant"]
        .map(|role| json!({ "role": role, "content": words(role) }));
    project.write("agent.jsonl", lines([json!({ "instance_id": "a", "messages": messages })]));
    for (file, prompt_tokens, cached) in
        [("trace.jsonl", 3000.0, vec![0, 512, 0]), ("agent.jsonl", 256.0, vec![0, 64])]
    {
        let workload =
            json!({ "rate": "closed:1,1", "output_tokens": 2, "data": { "path": file } });
        let result = bench_in(&project, &sim.url, workload).exits(0).json();
        assert_eq!(number(&result, "/points/0/prompt_tokens"), prompt_tokens);
        assert_eq!(number(&result, "/points/0/metrics/expected_cached_tokens"), cached[1] as f64);
        // A trace has new text at each point, so the second finds the cache as the first did.
        let point = if file == "trace.jsonl" { 2 } else { 1 };
        let sent = rows(&project, &format!("out/point-{point}/requests.jsonl"));
        let column =
            |name: &str| sent.iter().map(|row| row[name].as_u64().unwrap()).collect::<Vec<_>>();
        assert_eq!(
            (column("cached_tokens"), column("expected_cached_tokens")),
            (cached.clone(), cached),
            "{file}"
        );
    }
}

#[test]
fn a_recording_replays_the_same_requests_at_the_same_times() {
    let (project, mock) = (Project::new(), Mock::start(|_, answer| answer.say("x")));
    bench_in(&project, &mock.url, json!({ "rate": "poisson:100", "requests": 8, "record": true }))
        .exits(0);
    project.write("kept.jsonl", project.read("out/point-1/recording.jsonl"));
    bench_in(&project, &mock.url, json!({ "data": { "path": "kept.jsonl" }, "record": true }))
        .exits(0);
    let (first, second) =
        (rows(&project, "kept.jsonl"), rows(&project, "out/point-1/recording.jsonl"));
    for (before, after) in first.iter().zip(&second) {
        assert!(
            (number(before, "/t_rel") - number(&first[0], "/t_rel") - number(after, "/t_rel"))
                .abs()
                < 1e-7
        );
    }
    let mut sent: Vec<_> =
        mock.asked().into_iter().map(|asked| asked.route + &asked.body).collect();
    sent.sort();
    assert!(second.len() == 8 && sent.len() == 16 && sent.chunks(2).all(|pair| pair[0] == pair[1]));
}

#[test]
fn a_dataset_and_a_tokenizer_come_from_the_hub() {
    let words: Vec<_> =
        ('a'..='z').map(|letter| format!("word{letter}")).chain(["?".into()]).collect();
    let vocab: Value = words.iter().zip(0..).collect();
    let model = json!({ "type": "WordLevel", "vocab": vocab, "unk_token": "?" });
    let tokenizer =
        json!({ "version": "1.0", "pre_tokenizer": { "type": "Whitespace" }, "model": model });
    let hub = Mock::start(move |asked, answer| match asked.route.as_str() {
        "GET /datasets/org/set/resolve/v1/a/rows.jsonl" => answer.whole(200, "\"from the hub\"\n"),
        "GET /org/model/resolve/main/tokenizer.json" => answer.whole(200, &tokenizer.to_string()),
        _ => answer.whole(404, ""),
    });
    let (project, mock) = (Project::new(), Mock::start(|_, answer| answer.say("x")));
    let bench = |workload: Value| {
        let _ = std::fs::remove_dir_all(project.dir().join("out"));
        let mut command = project.command(&[]);
        command
            .env("HF_ENDPOINT", &hub.url)
            .env("HF_TOKEN", "hub-token")
            .env("HF_HUB_CACHE", project.dir())
            .env_remove("HF_HUB_OFFLINE");
        Finished::run(command.args(arguments(&mock.url, &workload)))
    };
    bench(json!({ "data": { "path": "hf://org/set@v1/a/rows.jsonl" } })).exits(0);
    bench(json!({ "tokenizer": "org/model", "requests": 1, "prompt_tokens": 50 })).exits(0);
    bench(json!({ "data": { "path": "hf://org/set/absent.jsonl" } })).exits(1).says("404");
    let asked = mock.asked();
    assert_eq!(
        (asked[0].prompt().as_str(), asked[0].headers.get("authorization")),
        ("from the hub", None)
    );
    assert_eq!(asked[1].prompt().split(' ').filter(|word| word.starts_with("word")).count(), 50);
    assert_eq!(hub.asked()[0].headers["authorization"], "Bearer hub-token");
}

#[test]
fn the_first_use_of_a_prefix_is_not_expected_in_the_cache() {
    let sim = Sim::start(&["--ttft", "0", "--tpot", "0"]);
    for (warmup_requests, warm_uses) in [(0, 4.0), (1, 5.0)] {
        let workload = json!({ "requests": 5, "warmup_requests": warmup_requests, "prefixes": [{ "tokens": 512 }] });
        let point = &super::points(&sim.url, workload)[0];
        assert_eq!(number(point, "/metrics/expected_cached_tokens"), warm_uses * 512.0);
        assert_eq!(number(point, "/cached_tokens"), warm_uses * 512.0);
    }
}

#[test]
fn lanes_that_share_a_file_take_new_rows_in_turn_and_are_flagged_together() {
    for (in_sequence, expected) in [(true, "0123"), (false, "0011")] {
        let (project, mock) = (Project::new(), Mock::start(|_, answer| answer.say("x")));
        project.write("rows.jsonl", lines((0..5).map(|n| json!(n.to_string()))));
        let lanes = json!([{ "name": "a" }, { "name": "b" }]);
        let workload = json!({ "requests": 2, "data": { "path": "rows.jsonl" }, "lanes": lanes, "in_sequence": in_sequence });
        let result = bench_in(&project, &mock.url, workload).exits(0).json();
        let mut sent: Vec<_> = mock.asked().iter().map(|asked| asked.prompt()).collect();
        sent.sort();
        assert_eq!(sent.concat(), expected);
        assert_eq!(is_flagged(&result["points"][1], "repeated_prompts"), !in_sequence);
    }
}

#[test]
fn a_signed_address_shows_its_query_nowhere() {
    let store = Mock::start(|asked, answer| match asked.route.contains("/rows.jsonl?v=7&X-Amz") {
        true => answer.whole(200, "{\"prompt\": \"a\", \"id\": 1}\n"),
        false => answer.whole(403, &format!("denied: {}", asked.route)),
    });
    let (project, sim) = (Project::new(), Sim::start(&["--ttft", "0", "--tpot", "0"]));
    let query = "X-Amz-Expires=60&X-Amz-Signature=5e5a3e5e5a3e";
    let run = |data: serde_json::Value| {
        let preset = json!({ "serve.url": sim.url, "workload": { "name": "w", "data": data } });
        project.write("presets.d/own.yaml", preset.to_string());
        Finished::run(project.command(&["run", "benchmark", "own"]).env("DATA_QUERY", query))
    };
    let typed = run(json!({ "path": format!("{}/rows.jsonl?{query}", store.url) }));
    assert!(!typed.exits(2).says("query: { secret").stderr.contains("5e5a3e"));
    for (file, code) in [("rows.jsonl", 0), ("expired.jsonl", 1)] {
        let path = format!("{}/{file}?v=7", store.url);
        let run = run(json!({ "path": path, "query": { "secret": { "env": "DATA_QUERY" } } }))
            .exits(code);
        let mut shown = vec![run.stdout, run.stderr];
        for command in
            [&["report", "--format", "markdown"][..], &["report", "--json"], &["logs"], &["status"]]
        {
            shown.push(project.engine(command).stdout);
        }
        for (path, bytes) in project.stored_files() {
            shown.push(format!("{}: {}", path.display(), String::from_utf8_lossy(&bytes)));
        }
        for text in shown {
            assert!(!text.contains("5e5a3e"), "{}", &text[..text.floor_char_boundary(3000)]);
        }
    }
}

#[test]
fn a_turn_waits_for_its_delay_and_one_that_stands_alone_has_no_history() {
    let (project, mock) = (Project::new(), Mock::start(|_, answer| answer.say("x")));
    let later = json!({ "session_id": "s", "text": "b", "delay": 300 });
    project.write("alone.jsonl", lines([json!({ "session_id": "s", "text": "a" }), later.clone()]));
    project.write("turns.jsonl", lines([json!({ "turns": ["a", later] })]));
    for (file, messages) in [("alone.jsonl", 1), ("turns.jsonl", 3)] {
        bench_in(&project, &mock.url, json!({ "data": { "path": file } })).exits(0);
        let sent = rows(&project, "out/point-1/requests.jsonl");
        assert!(number(&sent[1], "/sent_s") >= number(&sent[0], "/sent_s") + 0.3, "{file}");
        assert_eq!(
            mock.asked().last().unwrap().json()["messages"].as_array().unwrap().len(),
            messages
        );
    }
}

#[test]
fn graded_prompts_that_a_hosted_cache_knew_are_flagged() {
    let mock = Mock::start(|asked, answer| {
        let details = json!({ "cached_tokens": if asked.number < 2 { 0 } else { 1920 } });
        let usage = json!({ "prompt_tokens": 2000, "completion_tokens": 1, "prompt_tokens_details": details });
        answer.tokens(1).event(json!({ "choices": [], "usage": usage })).event("[DONE]").end();
    });
    let project = Project::new();
    let prompts = ["a ", "b "].map(|word| word.repeat(2000));
    project
        .write("rows.jsonl", lines(prompts.iter().map(|it| json!({ "prompt": it, "answer": 1 }))));
    let workload = json!({ "data": { "path": "rows.jsonl" }, "grade": { "by": "number" } });
    let flagged = [(); 2].map(|()| {
        let result = bench_in(&project, &mock.url, workload.clone()).exits(0).json();
        is_flagged(&result["points"][0], "repeated_prompts")
    });
    assert_eq!((flagged, mock.asked()[2].prompt()), ([false, true], prompts[0].clone()));
}
