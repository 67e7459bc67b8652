//! A notice as Block Kit. Names and log lines go in plain text, where Slack reads no markup.

use super::notice::Notice;
use benchloom_report::unsuccessful;
use benchloom_results::text::number;
use serde_json::{Value, json};

/// Slack refuses a whole message whose header is over 150 characters, or a text over 3,000.
const HEADER_CHARS: usize = 150;
const TEXT_CHARS: usize = 3000;
const LINE_CHARS: usize = 280;
/// With the title and the count of the rest, these fit one text.
const LISTED_LINES: usize = 10;

pub(super) fn of<'a>(notice: &Notice, mentions: impl Iterator<Item = &'a String>) -> Value {
    let simulated = if notice.simulated { " (simulated)" } else { "" };
    let title = format!("{}{simulated}: {}", notice.outcome, notice.pipeline);
    let mut blocks = vec![
        json!({ "type": "header", "text": plain(escaped(&title, HEADER_CHARS)) }),
        section(plain(escaped(&notice.headline, TEXT_CHARS))),
    ];
    let mut failures = Vec::new();
    let mut unfinished = Vec::new();
    let mut peaks = Vec::new();
    // The headline has an error's first line, and a plan's problems take several.
    failures.extend(notice.error.iter().flat_map(|error| error.lines().skip(1)).map(str::to_owned));
    failures.retain(|line| !line.trim().is_empty());
    for cell in &notice.cells {
        if let Some(error) = &cell.error {
            failures.push(format!("{}: {}: {error}", cell.title, cell.status));
        } else if let Some(rate) = cell.peak_output_tokens_per_s.filter(|_| !cell.has_slo) {
            peaks.push(format!("{}: {} tok/s", cell.title, number(rate)));
        }
        if let Some(counts) =
            unsuccessful(cell.requests).filter(|_| cell.requests.lost() > cell.requests.failed)
        {
            unfinished.push(format!("{}: {counts}", cell.title));
        }
    }
    failures.extend(notice.failed_steps.iter().map(|step| format!("{}: {}", step.id, step.error)));
    blocks.extend(list("Gates", &notice.findings));
    blocks.extend(list("Failures", &failures));
    blocks.extend(list("Requests that did not finish", &unfinished));
    blocks.extend(list("Best within the SLO", &notice.within_slo));
    blocks.extend(list("Peak output", &peaks));

    let mut parts: Vec<_> = mentions.map(|id| mention(id.trim())).collect();
    parts.extend(notice.links.iter().filter_map(|(title, url)| link(title, url)));
    let mut marked_up = String::new();
    for part in parts {
        let longer = if marked_up.is_empty() { part } else { format!("{marked_up}  {part}") };
        if longer.chars().count() <= TEXT_CHARS {
            marked_up = longer;
        }
    }
    if !marked_up.is_empty() {
        // Without `verbatim`, Slack would turn a plain `@here` into a mention.
        blocks.push(section(json!({ "type": "mrkdwn", "text": marked_up, "verbatim": true })));
    }
    let schedule = notice.schedule.as_ref().map(|name| format!(" of schedule {name}"));
    let run =
        format!("Run {}{} {}", notice.run, schedule.unwrap_or_default(), notice.presets.join(" "));
    blocks.push(json!({ "type": "context", "elements": [plain(escaped(run.trim(), LINE_CHARS))] }));
    let text = escaped(&format!("{title}. {}", notice.headline), TEXT_CHARS);
    json!({ "text": text, "blocks": blocks, "unfurl_links": false })
}

fn plain(text: String) -> Value {
    json!({ "type": "plain_text", "text": text, "emoji": false })
}

fn section(text: Value) -> Value {
    json!({ "type": "section", "text": text })
}

fn list(title: &str, items: &[String]) -> Option<Value> {
    let mut lines = vec![title.to_owned()];
    lines.extend(
        items.iter().take(LISTED_LINES).map(|item| format!("• {}", escaped(item, LINE_CHARS))),
    );
    if items.len() > LISTED_LINES {
        lines.push(format!("and {} more", items.len() - LISTED_LINES));
    }
    (!items.is_empty()).then(|| section(plain(lines.join("\n"))))
}

/// One line with Slack's three control characters escaped, cut between escapes to `most` characters.
fn escaped(text: &str, most: usize) -> String {
    let mut line = String::new();
    for char in text.chars() {
        let piece = match char {
            '&' => "&amp;".into(),
            '<' => "&lt;".into(),
            '>' => "&gt;".into(),
            _ if char.is_control() => " ".into(),
            _ => char.to_string(),
        };
        if line.chars().count() + piece.len() >= most {
            return line + "…";
        }
        line += &piece;
    }
    line
}

fn mention(id: &str) -> String {
    let is_id =
        id.len() > 1 && id.chars().all(|char| char.is_ascii_uppercase() || char.is_ascii_digit());
    match id.chars().next() {
        Some('U' | 'W') if is_id => format!("<@{id}>"),
        Some('S') if is_id => format!("<!subteam^{id}>"),
        _ => escaped(id, LINE_CHARS),
    }
}

fn link(title: &str, url: &str) -> Option<String> {
    let url = crate::http::address("", url).ok()?.as_str().replace('|', "%7C");
    Some(format!("<{}|{}>", escaped(&url, TEXT_CHARS), escaped(title, LINE_CHARS)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use benchloom_api::{Context, ContextParts};
    use benchloom_history::{Summary, fixture::result};

    fn message(model: &str, cells: usize, mentions: &[&str]) -> Value {
        let mut failed = result(0, 1, 1);
        failed.labels.insert("model".into(), model.into());
        let summary = Summary::of_results("r".into(), vec![failed; cells]);
        let cx = Context::new(ContextParts::standalone("".as_ref()));
        let links = [(model.into(), "https://d/?a=1&b=<x>|y".into())].into();
        let mut notice = Notice::of(&summary, &links, &cx);
        notice.pipeline = model.into();
        of(&notice, mentions.iter().map(|id| (*id).to_owned()).collect::<Vec<_>>().iter())
    }

    #[test]
    fn only_ids_become_mentions() {
        let message = message("<!channel> *a*", 1, &["U1A", "S2B", "<!here>", "Sam"]);
        assert!(
            !message.to_string().contains("<!channel") && !message.to_string().contains("<!here")
        );
        let marked_up = "<@U1A>  <!subteam^S2B>  &lt;!here&gt;  Sam  \
                         <https://d/?a=1&amp;b=%3Cx%3E%7Cy|&lt;!channel&gt; *a*>";
        assert_eq!(message["blocks"][3]["text"]["text"], marked_up);
    }

    #[test]
    fn a_large_campaign_with_long_names_stays_within_slacks_limits() {
        let message = message(&"<中".repeat(3000), 45, &[]);
        let chars =
            |block: &Value| block["text"]["text"].as_str().map_or(1, |text| text.chars().count());
        let blocks = message["blocks"].as_array().unwrap();
        assert!(chars(&blocks[0]) <= 150);
        assert!(blocks.iter().all(|block| (1..=3000).contains(&chars(block))));
        assert!(blocks[2]["text"]["text"].as_str().unwrap().ends_with("\nand 35 more"));
    }
}
