use super::*;
use serde_json::json;

fn delta(fields: Value) -> String {
    format!("data: {}\n\n", json!({ "choices": [{ "delta": fields, "finish_reason": null }] }))
}

fn token(text: &str) -> String {
    delta(json!({ "content": text }))
}

fn finish(reason: &str) -> String {
    format!("data: {}\n\n", json!({ "choices": [{ "delta": {}, "finish_reason": reason }] }))
}

fn usage(tokens: u64) -> String {
    let usage = json!({ "prompt_tokens": 9, "completion_tokens": tokens });
    format!("data: {}\n\ndata: [DONE]\n\n", json!({ "choices": [], "usage": usage }))
}

/// Reads pieces that arrive at these milliseconds.
fn read<T: AsRef<[u8]>>(pieces: impl IntoIterator<Item = (u64, T)>) -> Reply {
    let mut reply = Reply::new(Api::Chat, Keep { text: true, body: true });
    let mut last = 0;
    for (at_ms, piece) in pieces {
        last = at_ms * 1000;
        reply.feed(piece.as_ref(), 200, last);
    }
    reply.end(last);
    reply
}

fn failure(reply: Reply) -> String {
    reply.error.map(|failure| failure.message).unwrap_or_default()
}

#[test]
fn reasoning_is_the_first_token_and_a_role_is_not() {
    for field in ["reasoning", "reasoning_content"] {
        let reply = read([
            (10, delta(json!({ "role": "assistant", "content": "" }))),
            (100, delta(json!({ field: "hm" }))),
            (200, token("a")),
            (300, token("b c d")),
            (310, finish("stop")),
            (320, usage(5)),
        ]);
        assert_eq!((reply.first_token_at, reply.first_answer_at), (Some(100_000), Some(200_000)));
        assert_eq!((reply.time_per_token(), &reply.gaps[..]), (Some(50_000.0), &[100_000; 2][..]));
        assert_eq!((reply.done_at, reply.plain_text()), (Some(320_000), "ab c d".into()));
        assert_eq!((reply.json_at("/usage/prompt_tokens"), reply.error), (Some(json!(9)), None));
    }
}

#[test]
fn a_reply_of_only_reasoning_or_a_tool_call_has_a_first_token() {
    for fields in [json!({ "reasoning": "hm" }), json!({ "tool_calls": [{ "index": 0 }] })] {
        let reply = read([(100, delta(fields)), (200, usage(1))]);
        assert_eq!(
            (reply.first_token_at, reply.time_per_token(), reply.error),
            (Some(100_000), None, None)
        );
    }
}

#[test]
fn an_error_inside_a_200_is_a_failure() {
    for error in [
        "data: {\"error\":{\"message\":\"boom\",\"code\":500}}\n\n",
        "data: {\"error\":\"boom\"}\n\n",
        "data: {\"object\":\"error\",\"message\":\"boom\"}\n\n",
        "event: error\ndata: {\"message\":\"boom\"}\n\n",
        "error: {\"message\":\"boom\"}\n\n",
        "{\"error\":\"boom\"}\n",
        "data: {\"choices\":[{\"error\":{\"message\":\"boom\"},\"finish_reason\":\"error\"}]}\n\n",
    ] {
        let reply = read([(1, token("a")), (2, error.into()), (3, "data: [DONE]\n\n".into())]);
        assert_eq!(failure(reply), "boom", "{error}");
    }
    assert_eq!(failure(read([(1, "{\"error\":\"boom\"}")])), "boom");
}

#[test]
fn a_stream_that_is_cut_empty_or_aborted_is_a_failure() {
    for (stream, why) in [
        (token("a"), "cut short"),
        (token("a") + "data: {\"choi", "cut short"),
        (token("a") + &finish("abort"), "abort"),
        (token("a") + &finish("insufficient_system_resource") + &usage(1), "insufficient"),
        (token("a") + "data: oops\n\n" + &usage(1), "unreadable"),
        (finish("stop") + &usage(0), "no output"),
        ("<html>log in</html>".into(), "not the expected JSON"),
    ] {
        let error = failure(read([(1, &stream)]));
        assert!(error.contains(why), "{stream}: {error}");
    }
}

#[test]
fn text_and_counts_do_not_depend_on_where_the_stream_is_split() {
    let events =
        [token("a"), token(" 中"), token(" \"\\"), token(" b"), finish("stop"), usage(4)].concat();
    let several_lines = events.replace("\"finish_reason\"", "\ndata:\"finish_reason\"");
    for stream in [format!(": ping\n\n{events}"), events.replace('\n', "\r\n"), several_lines] {
        for at in 0..stream.len() {
            let (first, second) = stream.as_bytes().split_at(at);
            let reply = read([(1, first), (2, second)]);
            assert_eq!((reply.plain_text(), reply.chunks()), ("a 中 \"\\ b".into(), 4), "at {at}");
            assert_eq!((reply.tokens(), reply.error), (Some(4), None));
        }
    }
}

#[test]
fn an_event_that_only_looks_like_the_last_is_parsed() {
    let sly = token("b").replace("\"b\"", "\"\",\"role\":\"b\"");
    let reply = read([(1, token("a")), (2, sly), (3, token("")), (4, usage(1))]);
    assert_eq!((reply.chunks(), reply.plain_text()), (1, "a".into()));
}

#[test]
fn a_running_count_sizes_the_first_chunk() {
    let counted = |text: &str, tokens: u64| {
        let usage = json!({ "completion_tokens": tokens });
        format!("data: {}\n\n", json!({ "choices": [{ "text": text }], "usage": usage }))
    };
    let reply = read([
        (10, counted("abc", 3)),
        (30, counted("de", 5)),
        (40, counted("", 6)),
        (50, usage(6)),
    ]);
    assert_eq!((reply.chunks(), reply.time_per_token()), (3, Some(10_000.0)));
}

#[test]
fn tokens_that_print_as_nothing_do_not_shorten_the_time_per_token() {
    let reply = read([
        (10, token("a")),
        (20, token("b")),
        (30, token("")),
        (40, token("")),
        (90, usage(4)),
    ]);
    assert_eq!(reply.time_per_token(), Some(10_000.0));
}

#[test]
fn sglang_sends_the_whole_text_each_time() {
    let event = |text: &str, tokens: u64, finish: Value| {
        let meta = json!({ "prompt_tokens": 7, "completion_tokens": tokens, "cached_tokens": 4, "finish_reason": finish });
        format!("data: {}\n\n", json!({ "text": text, "meta_info": meta }))
    };
    let last = event("a b c", 3, json!({ "type": "length", "length": 3 }));
    let reply =
        read([(10, event("a", 1, Value::Null)), (20, event("a", 1, Value::Null)), (30, last)]);
    assert_eq!(
        (reply.plain_text(), reply.chunks(), reply.time_per_token()),
        ("a b c".into(), 2, Some(10_000.0))
    );
    assert_eq!(
        (reply.cached_tokens, reply.finish_reason, reply.error),
        (Some(4), Some("length".into()), None)
    );
}

#[test]
fn a_whole_reply_has_counts_and_no_token_times() {
    let usage = json!({ "completion_tokens": 2, "prompt_tokens_details": { "cached_tokens": 16 } });
    let body = json!({ "choices": [{ "message": { "content": "hi" } }], "usage": usage });
    let reply = read([(5, format!("{body:#}"))]);
    assert_eq!(
        (reply.tokens(), reply.cached_tokens, reply.first_token_at),
        (Some(2), Some(16), None)
    );
    assert_eq!((reply.plain_text(), reply.error), ("hi".into(), None));
}

#[test]
fn streams_recorded_from_real_servers_are_read() {
    // vLLM counts the end-of-text token, which has no chunk.
    for (name, chunks, tokens) in [
        ("guidellm-mock-chat-stream", 3, 3),
        ("llama-server-chat-stream-no-usage", 3, 3),
        ("llama-server-chat-stream", 16, 16),
        ("llama-server-completions-stream", 8, 8),
        ("vllm-chat-stream-continuous-usage", 4, 4),
        ("vllm-chat-stream", 7, 8),
        ("vllm-completions-stream", 4, 4),
    ] {
        let path = format!("{}/../../tests/data/streams/{name}.sse", env!("CARGO_MANIFEST_DIR"));
        let reply = read([(1, std::fs::read(path).unwrap())]);
        assert_eq!(
            (&reply.error, reply.chunks(), reply.tokens()),
            (&None, chunks, Some(tokens)),
            "{name}"
        );
    }
}

fn data(event: Value) -> String {
    format!("data: {event}\n\n")
}

/// One piece every 10 ms.
fn read_evenly(pieces: impl IntoIterator<Item = String>) -> Reply {
    read((1..).map(|step| step * 10).zip(pieces))
}

#[test]
fn sglang_gives_the_same_reply_in_each_streaming_mode() {
    let replies: [&[&str]; 4] = [
        &["The", " cat", " sat", " on", " it"],
        &["!", "!", "!", "!"],
        &[" a", " an", " egg"],
        &["a", "", "b", "c", "d"],
    ];
    for tokens in replies {
        for is_incremental in [false, true] {
            let event = |count: usize| {
                let text = tokens[if is_incremental { count - 1 } else { 0 }..count].concat();
                let finish = (count == tokens.len()).then(|| json!({ "type": "length" }));
                let meta = json!({ "completion_tokens": count, "finish_reason": finish });
                data(json!({ "text": text, "meta_info": meta }))
            };
            let reply = read_evenly((1..=tokens.len()).map(event));
            assert_eq!(
                (reply.plain_text(), reply.chunks(), reply.time_per_token()),
                (tokens.concat(), tokens.len() as u64, Some(10_000.0)),
                "incremental: {is_incremental}"
            );
        }
    }
}

#[test]
fn reasoning_is_timed_in_every_providers_form() {
    let text = json!([{ "type": "text", "text": "hm" }]);
    for thought in [
        // Mistral, Databricks, OpenRouter and TensorRT-LLM.
        json!({ "content": [{ "type": "thinking", "thinking": text }] }),
        json!({ "content": [{ "type": "reasoning", "summary": text }] }),
        json!({ "content": "", "reasoning_details": [{ "type": "reasoning.text", "text": "hm" }] }),
        json!({ "content": "", "reasoning_content": "hm", "tool_calls": [] }),
        json!({ "reasoning_text": "hm" }),
    ] {
        let parts = json!([{ "type": "text", "text": "a" }, { "type": "text", "text": "b" }]);
        let answer = delta(json!({ "content": parts }));
        let reply = read_evenly([delta(thought.clone()), delta(thought.clone()), answer, usage(3)]);
        assert_eq!(
            (reply.first_token_at, reply.first_answer_at, reply.time_per_token()),
            (Some(10_000), Some(30_000), Some(10_000.0)),
            "{thought}"
        );
        assert_eq!((reply.plain_text(), reply.error), ("ab".into(), None));
    }
}

#[test]
fn counts_are_found_wherever_a_provider_puts_them() {
    let end = json!([{ "delta": {}, "finish_reason": "stop" }]);
    let counts = json!({ "prompt_tokens": 9, "completion_tokens": 3, "cached_tokens": 4 });
    for last in [
        // Groq, Moonshot, DeepSeek, llama.cpp, and a gateway that writes every number as a float.
        json!({ "choices": end, "x_groq": { "id": "req_1", "usage": counts } }),
        json!({ "choices": [{ "delta": {}, "finish_reason": "stop", "usage": counts }] }),
        json!({ "choices": end, "usage": { "prompt_tokens": 9, "completion_tokens": 3, "prompt_cache_hit_tokens": 4 } }),
        json!({ "choices": end, "timings": { "cache_n": 4, "prompt_n": 5, "predicted_n": 3 } }),
        json!({ "choices": end, "usage": { "prompt_tokens": 9.0, "completion_tokens": 3.0, "cached_tokens": 4.0 } }),
    ] {
        let reply = read_evenly([token("a"), token("b"), data(last.clone())]);
        assert_eq!(
            (reply.prompt_tokens, reply.output_tokens, reply.cached_tokens, reply.error),
            (Some(9), Some(3), Some(4), None),
            "{last}"
        );
    }
}

#[test]
fn reasoning_that_was_not_streamed_does_not_shorten_the_time_per_token() {
    let with_usage = |usage: Value| {
        let last = data(json!({ "choices": [{ "finish_reason": "stop" }], "usage": usage }));
        read_evenly(std::iter::repeat_n(token(" w"), 11).chain([last]))
    };
    let details = json!({ "reasoning_tokens": 200 });
    for usage in [
        // OpenAI, xAI, Gemini and SGLang.
        json!({ "prompt_tokens": 5, "completion_tokens": 211, "total_tokens": 216, "completion_tokens_details": details }),
        json!({ "prompt_tokens": 5, "completion_tokens": 11, "total_tokens": 216, "completion_tokens_details": details }),
        json!({ "prompt_tokens": 5, "completion_tokens": 11, "total_tokens": 216 }),
        json!({ "prompt_tokens": 5, "completion_tokens": 211, "reasoning_tokens": 200 }),
    ] {
        let reply = with_usage(usage.clone());
        assert_eq!(
            (reply.tokens(), reply.hidden_tokens(), reply.time_per_token()),
            (Some(211), 200, Some(10_000.0)),
            "{usage}"
        );
    }

    let unexplained = with_usage(json!({ "completion_tokens": 211 }));
    assert!(unexplained.has_untimed_tokens() && unexplained.time_per_token().is_none());
    let in_the_answer = with_usage(json!({ "completion_tokens": 11, "reasoning_tokens": 8 }));
    assert_eq!(in_the_answer.time_per_token(), Some(10_000.0));
}

#[test]
fn a_first_chunk_of_many_tokens_is_sized_by_its_text() {
    let chunks = std::iter::repeat_n(token(&" word".repeat(10)), 3);
    assert_eq!(read_evenly(chunks.chain([usage(30)])).time_per_token(), Some(1_000.0));
}

#[test]
fn what_gateways_add_to_a_stream_is_no_token() {
    let reply = read_evenly([
        // Azure's verdict on the prompt, two ways to keep a stream alive, and Perplexity's text so far.
        data(json!({ "choices": [], "prompt_filter_results": [{ "prompt_index": 0 }] })),
        ": OPENROUTER PROCESSING\n\nevent: ping\ndata: 2026-01-01 00:00:00\n\n".into(),
        token("a"),
        data(
            json!({ "choices": [{ "delta": { "content": "b" }, "message": { "content": "ab" } }] }),
        ),
        usage(2),
    ]);
    assert_eq!(
        (reply.first_token_at, reply.plain_text(), reply.error),
        (Some(30_000), "ab".into(), None)
    );
}

fn closing(tokens: u64, reasoning: Option<u64>) -> String {
    let usage = json!({ "completion_tokens": tokens, "reasoning_tokens": reasoning });
    data(json!({ "choices": [{ "finish_reason": "stop" }], "usage": usage }))
}

#[test]
fn a_tool_call_explains_only_the_tokens_that_it_can_hold() {
    let called = |last: String| {
        let call = |function: Value| delta(json!({ "tool_calls": [{ "function": function }] }));
        let arguments = std::iter::repeat_n(call(json!({ "arguments": "word" })), 20);
        let name = call(json!({ "name": "get_weather", "arguments": "" }));
        let reply = read_evenly([name].into_iter().chain(arguments).chain([last]));
        (reply.has_untimed_tokens(), reply.time_per_token())
    };
    assert_eq!(called(closing(21, None)), (false, Some(10_000.0)));
    assert_eq!(called(closing(28, None)), (false, Some(10_000.0)), "the name took 8 tokens");
    assert_eq!(called(closing(220, Some(200))), (false, Some(200_000.0 / 19.0)));
    assert_eq!(called(closing(221, None)), (true, None));
}

#[test]
fn a_summary_of_the_reasoning_does_not_stand_for_its_tokens() {
    let summarised = |last: String| {
        let summary = std::iter::repeat_n(delta(json!({ "reasoning": " planning".repeat(10) })), 3);
        let answer = std::iter::repeat_n(token(" word"), 11);
        let reply = read_evenly(summary.chain(answer).chain([last]));
        (reply.has_untimed_tokens(), reply.time_per_token())
    };
    assert_eq!(summarised(closing(261, Some(250))), (false, Some(10_000.0)));
    assert_eq!(summarised(closing(261, None)), (true, None));
}

#[test]
fn words_hold_fewer_tokens_than_bytes_and_digits_may_not() {
    let is_untimed = |chunk: &str, tokens: u64| {
        let chunks = std::iter::repeat_n(token(chunk), 50);
        read_evenly(chunks.chain([usage(tokens)])).has_untimed_tokens()
    };
    assert!(is_untimed(" word", 200) && !is_untimed(" one two", 100) && !is_untimed("1 2 ", 200));
}
