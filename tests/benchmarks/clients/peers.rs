//! One closed loop of five requests per stream, as each load generator is asked for it.

use crate::{
    mock::Mock,
    support::{Project, lab},
    usage::{Usage, measure},
};
use serde_json::Value;
use std::process::Command;

#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub(crate) streams: u32,
    pub(crate) over_tls: bool,
}

impl Load {
    pub(crate) fn plain(streams: u32) -> Self {
        Self { streams, over_tls: false }
    }
}

impl std::fmt::Display for Load {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.streams, if self.over_tls { ", over TLS" } else { "" })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Client {
    Benchloom,
    VllmRs,
    Wrk,
    Benchmaker,
    AiPerf,
    GuideLlm,
}

impl Client {
    pub(crate) fn name(self) -> &'static str {
        ["Benchloom", "vllm-rs", "wrk", "benchmaker", "AIPerf", "GuideLLM"][self as usize]
    }

    /// What it used, and the mean TTFT that it reported, in milliseconds.
    pub(crate) fn run(self, mock: &Mock, load: Load) -> (Usage, Option<f64>) {
        let Load { streams, over_tls } = load;
        let url = if over_tls { mock.tls_url() } else { mock.url() };
        let (project, requests, tokenizer) =
            (Project::new(), 5 * streams, lab("peers-lab", &["model", "hf"]));
        // The report's file, the pointer to the mean in it, and the milliseconds in its unit.
        let (arguments, report) = match self {
            Self::Benchloom => (
                format!(
                    "bench {url} --model mock --tokenizer {tokenizer} --prompt-tokens 32 --output-tokens 128 \
                     --rate closed:{streams} --requests {requests} --out out"
                ),
                Some(("out/result.json", "/points/0/ttft_ms/mean", 1.0)),
            ),
            Self::VllmRs => (
                format!(
                    "bench serve --backend openai-chat --base-url {url} --endpoint /v1/chat/completions \
                     --model mock --tokenizer {tokenizer} --dataset-name random --random-input-len 32 \
                     --random-output-len 128 --ignore-eos --num-prompts {requests} \
                     --max-concurrency {streams} --save-result --result-filename r.json"
                ),
                Some(("r.json", "/mean_ttft_ms", 1.0)),
            ),
            Self::Wrk => (
                format!(
                    "-t 1 -c {streams} -d 7s --timeout 30s -s post.lua {url}/v1/chat/completions"
                ),
                None,
            ),
            Self::Benchmaker => (
                format!(
                    "llm --url {url}/v1/chat/completions --model mock --prompt hello --max-tokens 128 \
                     --ignore-eos --rate closed:{streams} --duration 5m --max-requests {requests} \
                     --out-dir out --run-id r"
                ),
                Some(("out/r/summary.json", "/workload_metrics/ttft_s/mean", 1e3)),
            ),
            Self::AiPerf => (
                format!(
                    "profile --model mock --tokenizer {tokenizer} --url {url} --endpoint-type chat --streaming \
                     --ui-type none --no-gpu-telemetry --no-server-metrics --artifact-dir out --isl 32 \
                     --osl 128 --concurrency {streams} --request-count {requests}"
                ),
                Some(("out/profile_export_aiperf.json", "/time_to_first_token/avg", 1.0)),
            ),
            Self::GuideLlm => (
                format!(
                    "run --backend kind=openai_http,target={url} --tokenizer kind=hf_auto,model={tokenizer} \
                     --data kind=synthetic_text,prompt_tokens=32,output_tokens=128 \
                     --profile kind=concurrent,streams={streams} --constraint kind=max_requests,count={requests} \
                     --output kind=json,path=r.json --disable-progress"
                ),
                Some((
                    "r.json",
                    "/benchmarks/0/metrics/time_to_first_token_ms/successful/mean",
                    1.0,
                )),
            ),
        };
        project.write("post.lua", "wrk.method = 'POST'\nwrk.body = '{}'\n");
        let mut command = match self {
            Self::Benchloom => project.command(&[]),
            peer => Command::new(lab("peers-lab", &["path", &peer.name().to_lowercase()])),
        };
        let quiet = lab("peers-lab", &["env"]);
        command
            .envs(quiet.lines().filter_map(|line| line.strip_prefix("export ")?.split_once('=')));
        command.args(arguments.split_whitespace()).current_dir(project.dir());
        match self {
            Self::Benchloom if over_tls => _ = command.arg("--ca-file").arg(mock.certificate()),
            // It has no flag for an authority.
            Self::VllmRs if over_tls => _ = command.arg("--insecure"),
            _ => {}
        }
        let usage = measure(&mut command);
        let ttft_ms = report.map(|(file, pointer, unit_ms)| {
            let report: Value = serde_json::from_str(&project.read(file)).unwrap();
            report.pointer(pointer).and_then(Value::as_f64).unwrap() * unit_ms
        });
        (usage, ttft_ms)
    }
}
