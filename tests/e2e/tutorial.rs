//! Follows `docs/tutorial.md`, and holds the command to the output that it shows.

use crate::support::{Project, wait_until};

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");
/// Stands for any text.
const OMITTED: char = '…';

#[test]
#[ignore = "its verdicts rest on measured times, so it runs alone"]
fn the_tutorial_shows_what_the_commands_print_on_an_idle_machine() {
    let project = Project::new();
    let mut code = None;
    let mut commands = 0;
    for block in TUTORIAL.split("```").skip(1).step_by(2) {
        if let Some(file) = block.strip_prefix("yaml\n# ") {
            let (path, text) = file.split_once('\n').unwrap();
            project.write(path, text);
        }
        let Some(console) = block.strip_prefix("console") else { continue };
        for exchange in console.split("\n$ ").skip(1) {
            let (line, shown) = exchange.split_once('\n').unwrap_or((exchange, ""));
            if line == "echo $?" {
                assert_eq!(code.take(), shown.trim().parse().ok(), "the exit code");
                continue;
            }
            assert!(matches!(code, None | Some(0)), "the command before `{line}` gave {code:?}");
            let printed;
            (code, printed) = run(&project, line);
            assert!(agrees(shown, &printed), "`{line}` printed:\n{printed}\nand not:\n{shown}");
            commands += 1;
        }
    }
    assert!(commands >= 8 && matches!(code, None | Some(0)));
}

fn run(project: &Project, line: &str) -> (Option<i32>, String) {
    let words = Vec::from_iter(line.strip_prefix("engine ").unwrap().split(' '));
    if words == ["ui"] {
        let server = project.start(&["ui", "--port", "0"]);
        wait_until("the UI prints its address", || server.stdout().ends_with('\n'));
        return (None, server.stdout());
    }
    let finished = project.engine(&words);
    (finished.code, finished.stderr + &finished.stdout)
}

/// Whether they are the same, but for numbers, spacing and what is omitted.
fn agrees(shown: &str, printed: &str) -> bool {
    let pattern =
        Vec::from_iter(shown.split(OMITTED).map(|part| glob::Pattern::escape(&outline(part))));
    glob::Pattern::new(&pattern.join("*")).unwrap().matches(&outline(printed))
}

fn outline(text: &str) -> String {
    text.replace(|it: char| it.is_ascii_digit() || it.is_whitespace() || ".,".contains(it), "")
}

#[test]
fn only_numbers_and_omitted_text_may_differ() {
    assert!(agrees("…\nTPOT  +31.0%\n…", "first\nTPOT +9.5%\nlast"));
    assert!(!agrees("…\nTPOT +31.0%\n…", "first\nTPOT -9.5%\nlast"));
    assert!(!agrees("TPOT +31.0%", "TPOT +9.5%\nlast"));
}
