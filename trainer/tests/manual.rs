//! Runs the manual's commands, page by page. A unit test of `cli` parses them all, including those
//! that need other hosts, GPUs or the reader's own files.

mod common;
#[path = "common/examples.rs"]
mod examples;

use common::{Scratch, finish};
use examples::Example;

const INPUTS: [&str; 8] =
    ["--data", "--eval-data", "--init", "--init-from", "--token-file", "eval", "predict", "export"];

fn flowers(rows: usize, labelled: bool) -> String {
    let label = |text: &str| if labelled { format!(",{text}") } else { String::new() };
    let row = |row: usize| {
        let species = ["setosa", "versicolor", "virginica"][row % 3];
        format!("{row},{}.{},{}.5{}\n", 1 + row % 3, row % 7, row % 5, label(species))
    };
    format!("id,length,width{}\n{}", label("species"), (0..rows).map(row).collect::<String>())
}

fn can_run(example: &Example, scratch: &Scratch) -> bool {
    let words = &example.arguments;
    let has = |word: &str| words.iter().any(|found| found == word);
    let is_input =
        |pair: &&[String]| INPUTS.contains(&&*pair[0]) || (pair[0] == "--model" && pair[1].contains('.'));
    let needs_others = if has("launch") { !cfg!(feature = "gloo") } else { has("serve") || has("--servers") };
    example.stands_alone
        && !(needs_others || has("--rendezvous") || has("--bind") || has("check"))
        && !words
            .iter()
            .any(|word| word.contains("cuda") || word.contains(['$', '~']) || word.starts_with('/'))
        && words.windows(2).filter(is_input).all(|pair| scratch.path(&pair[1]).exists())
}

#[test]
fn the_manuals_commands_run() {
    let mut ran = 0;
    for (page, examples) in examples::pages() {
        let scratch = Scratch::new();
        scratch.write("flowers.csv", flowers(90, true));
        scratch.write("more-flowers.csv", flowers(30, true));
        scratch.write("unknown.csv", flowers(5, false));
        for example in examples.iter().filter(|example| can_run(example, &scratch)) {
            let has = |word: &str| example.arguments.iter().any(|found| found == word);
            let mut command = scratch.command("");
            command.args(&example.arguments);
            if has("train") && !has("--help") {
                command.args(["--steps", "3"]);
                // A page's examples are often alternatives, with the same folder.
                command
                    .args((has("--out") && !has("--resume") && !has("--overwrite")).then_some("--overwrite"));
            }
            println!("{page}: {command:?}");
            finish(&mut command, 0);
            ran += 1;
        }
    }
    assert!(ran >= 7, "only {ran} commands could run");
}
