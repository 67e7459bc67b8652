//! The native load generator beside its peers, and at its limits. It prints the tables of
//! `docs/generator.md`.
//!
//! `tests/lab/peers-lab install && tests/lab/peers-lab install wrk`, then `cargo bench --bench clients`.
//! It also needs OpenSSL's command and headers. After `--`, the words `256`, `1000`, `tls`, `10000` and
//! `limits` choose parts.

mod mock;
mod peers;
#[path = "../../support/mod.rs"]
mod support;
mod usage;

use mock::Mock;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use peers::{Client, Load};
use serde_json::Value;
use support::{Project, Sim, number};
use usage::measure;

/// Prints a row for each client, and gives the medians of its TTFT error, CPU and memory.
fn compare(mock: &Mock, clients: &[Client], load: Load, runs: usize) -> Vec<[f64; 3]> {
    let mut figures = vec![Vec::new(); clients.len()];
    for (client, index) in (0..runs).flat_map(|_| clients.iter().zip(0..)) {
        mock.stats();
        let (usage, ttft_ms) = client.run(mock, load);
        let truth = mock.stats();
        let together = number(&truth, "/most_streams");
        if together < f64::from(load.streams) {
            println!("{} had only {together} streams open together.", client.name());
        }
        // A request that waits for the mock to read it is really that much slower.
        let unread_ms = number(&truth, "/unread_ms");
        let error_ms = ttft_ms.map_or(f64::NAN, |ms| ms - unread_ms - number(&truth, "/ttft_ms"));
        figures[index].push([
            error_ms,
            unread_ms,
            usage.cpu_s * 1e6 / number(&truth, "/chunks"),
            usage.memory_mb,
        ]);
    }
    let row = |(client, mut runs): (&Client, Vec<[f64; 4]>)| {
        let [error_ms, unread_ms, cpu_us, memory_mb] = [0, 1, 2, 3].map(|column| {
            runs.sort_by(|one, other| one[column].total_cmp(&other[column]));
            runs[runs.len() / 2][column]
        });
        let error =
            if error_ms.is_nan() { "parses no event".into() } else { format!("{error_ms:+.2}") };
        println!(
            "| {} | {load} | {error} | {unread_ms:.2} | {cpu_us:.1} | {memory_mb:.0} |",
            client.name()
        );
        [error_ms, cpu_us, memory_mb]
    };
    clients.iter().zip(figures).map(row).collect()
}

/// The result of `engine bench URL FLAGS`, and its peak memory.
fn bench(url: &str, flags: &str) -> (Value, f64) {
    let usage =
        measure(Project::new().command(&["bench", url, "--json"]).args(flags.split_whitespace()));
    (usage.finished.json(), usage.memory_mb)
}

fn limits(mock: &Mock) {
    for streams in [100, 1000] {
        mock.stats();
        let (result, _) =
            bench(&mock.url(), &format!("--rate closed:{streams} --requests 2*concurrency"));
        let (point, truth) = (&result["points"][0], mock.stats());
        let error_ms = number(point, "/e2e_ms/mean")
            - number(&truth, "/unread_ms")
            - number(&truth, "/ttft_ms")
            - 127.0 * number(&truth, "/itl_ms");
        let lag_ms = number(point, "/metrics/client_read_lag_p99_ms");
        println!(
            "| Mean error of a 1,320 ms reply at {streams} streams | {error_ms:+.2} ms, with a p99 read lag of {lag_ms:.1} ms |"
        );
    }
    let memory_mb = |requests: u32| {
        bench(
            &format!("{}/health", mock.url()),
            &format!("--set api=http --rate closed:64 --requests {requests}"),
        )
        .1
    };
    println!(
        "| Peak memory at 10,000 and 1,000,000 plain HTTP requests | {:.1} and {:.1} MB |",
        memory_mb(10_000),
        memory_mb(1_000_000)
    );

    let slow = Sim::start(&["--tpot", "1s"]);
    let (result, memory_mb) = bench(
        &slow.url,
        "--rate closed:10000 --requests 10000 --prompt-tokens 32 --output-tokens 8",
    );
    let figure = |pointer: &str| number(&result["points"][0], pointer);
    assert!(
        10_000.0 / figure("/metrics/sent_per_s") < figure("/e2e_ms/min") / 1e3,
        "the streams were not open together"
    );
    println!(
        "| 10,000 streams open together | {} ok, {} failed, {memory_mb:.0} MB |",
        figure("/requests/ok"),
        figure("/requests/failed")
    );
    drop(slow);

    let quick = Sim::start(&["--ttft", "10ms", "--tpot", "2ms", "--cache-tokens", "0"]);
    let (result, _) = bench(
        &quick.url,
        "--rate 5000 --duration 6s --set warmup=1s --prompt-tokens 32 --output-tokens 2",
    );
    let figure = |pointer: &str| number(&result["points"][0], pointer);
    let [sent, finished, wait] =
        ["/metrics/sent_per_s", "/requests_per_s", "/wait_ms/p99"].map(figure);
    println!(
        "| Open loop at 5,000 requests/s | {sent:.0} sent and {finished:.0} finished per second; p99 wait {wait:.2} ms |"
    );

    let capacity = |slots: u32| {
        let sim =
            Sim::start(&["--ttft", "100ms", "--tpot", "100ms", "--slots", &slots.to_string()]);
        let flags = format!(
            "--rate closed:{} --duration 4s --set warmup=1s --set grace=0 --prompt-tokens 32 --output-tokens 10",
            2 * slots
        );
        number(&bench(&sim.url, &flags).0, "/points/0/requests_per_s")
    };
    println!(
        "| Capacity of 4 and of 1,000 slots with 1 s of service | {:.2} and {:.0} requests/s |",
        capacity(4),
        capacity(1000)
    );
}

fn main() {
    let parts: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_chosen = |part: &str| parts.is_empty() || parts.iter().any(|chosen| chosen == part);
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).unwrap();
    let load = std::fs::read_to_string("/proc/loadavg").unwrap();
    println!(
        "{} cores; load average at the start: {}\n",
        std::thread::available_parallelism().unwrap(),
        &load[..load.find(' ').unwrap()]
    );
    let mock = Mock::start(10);

    println!(
        "| Client | Streams | Mean TTFT error, ms | Unread, ms | CPU per chunk, µs | Peak memory, MB |\n|---|--:|--:|--:|--:|--:|"
    );
    let all = [
        Client::Benchloom,
        Client::VllmRs,
        Client::Wrk,
        Client::Benchmaker,
        Client::AiPerf,
        Client::GuideLlm,
    ];
    if is_chosen("256") {
        compare(&mock, &all, Load::plain(256), 1);
    }
    let medians = is_chosen("1000").then(|| compare(&mock, &all[..3], Load::plain(1000), 3));
    if is_chosen("tls") {
        compare(&mock, &all[..2], Load { over_tls: true, ..Load::plain(1000) }, 3);
    }
    if is_chosen("10000") {
        // Ten times the streams at a tenth of the pace, since one core cannot send a million chunks a second.
        compare(&Mock::start(100), &all[..2], Load::plain(10_000), 1);
    }
    println!("\n| Measure | Benchloom |\n|---|---|");
    if let Some([ours, vllm, wrk]) = medians.as_deref() {
        println!("| TTFT error at 1,000 streams | {:.3} of vllm-rs's |", (ours[0] / vllm[0]).abs());
        println!(
            "| CPU per chunk at 1,000 streams | {:.2} of vllm-rs's, {:.2} of wrk's |",
            ours[1] / vllm[1],
            ours[1] / wrk[1]
        );
        println!("| Peak memory at 1,000 streams | {:.2} of vllm-rs's |", ours[2] / vllm[2]);
    }
    if is_chosen("limits") {
        limits(&mock);
    }
}
