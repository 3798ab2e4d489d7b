//! Rate schedules, TensorBoard's files, the report, the timeline, the profile and completions.

mod common;

use std::collections::BTreeSet;

use common::{Scratch, assert_close, number, read_weights};
use serde_json::Value;

/// Three updates an epoch.
const SMALL: &str = "--data data.csv --model mlp:4 --batch 20 --places 2";

fn updates(scratch: &Scratch, run: &str, field: &str) -> Vec<f64> {
    let lines = scratch.steps(run).into_iter().filter(|line| line.get("step").is_some());
    lines.map(|line| number(&line[field])).collect()
}

#[track_caller]
fn assert_all_close(found: &[f64], expected: &[f64]) {
    assert_eq!(found.len(), expected.len());
    found.iter().zip(expected).for_each(|(&found, &expected)| assert_close(found, expected));
}

#[test]
fn schedules_give_pytorchs_rates() {
    // From PyTorch 2.14's LinearLR, StepLR and CosineAnnealingLR, joined by SequentialLR.
    let cases = [
        ("--warmup-steps 4", [0.125, 0.25, 0.375, 0.5, 0.5, 0.5]),
        ("--lr-schedule step --lr-step-every 2 --lr-gamma 0.5", [0.5, 0.5, 0.25, 0.25, 0.125, 0.125]),
        ("--lr-schedule step --lr-step-every 3 --warmup-steps 2", [0.25, 0.5, 0.5, 0.5, 0.5, 0.05]),
        ("--lr-schedule cosine", [0.5, 0.466506351, 0.375, 0.25, 0.125, 0.033493649]),
        (
            "--lr-schedule cosine --lr-min 0.1 --warmup-steps 2",
            [0.25, 0.5, 0.5, 0.441421356, 0.3, 0.158578644],
        ),
        // PyTorch's would rise again.
        ("--lr-schedule cosine --lr-min 0.1 --decay-steps 2", [0.5, 0.3, 0.1, 0.1, 0.1, 0.1]),
    ];
    let scratch = Scratch::with_points();
    for (options, rates) in cases {
        scratch.trained_weights(&format!("{SMALL} --epochs 2 --lr 0.5 {options}"));
        assert_all_close(&updates(&scratch, "latest", "lr"), &rates);
    }
}

#[test]
fn each_update_uses_its_own_rate() {
    let scratch = Scratch::with_points();
    let weights = |options: &str| {
        scratch.trained_weights(&format!("{SMALL} --optimizer sgd --no-shuffle {options}"));
        read_weights(&scratch.path("latest/weights.safetensors")).into_values().flatten().collect::<Vec<_>>()
    };
    assert_eq!(weights("--lr 0.5 --warmup-steps 4 --steps 1"), weights("--lr 0.125 --steps 1"));
    // The second update, at half the rate, goes half as far.
    let (first, full) = (weights("--lr 0.5 --steps 1"), weights("--lr 0.5 --steps 2"));
    let halfway: Vec<f64> = first.iter().zip(full).map(|(first, full)| first.midpoint(full)).collect();
    let halving = "--lr 0.5 --lr-schedule step --lr-step-every 1 --lr-gamma 0.5";
    assert_all_close(&weights(&format!("{halving} --steps 2")), &halfway);

    let merged = weights(&format!("{halving} --epochs 2 --batch 8 --merge-steps 3"));
    assert_all_close(&merged, &weights(&format!("{halving} --epochs 2 --batch 24")));
}

#[test]
fn stopping_and_resuming_leave_the_schedule_alone() {
    let scratch = Scratch::with_points();
    let train = format!("train {SMALL} --lr-schedule cosine --warmup-steps 2");
    scratch.succeeds(&format!("{train} --out whole"));
    let stopped = scratch.succeeds(&format!("{train} --out parts --steps 7 --checkpoint-every 5"));
    assert!(stopped.stderr.contains("--decay-steps"), "{}", stopped.stderr);
    assert_eq!(updates(&scratch, "parts", "lr"), updates(&scratch, "whole", "lr")[..7]);
    scratch.fails(&format!("{train} --out parts --resume --warmup-steps 3"), 2, &["--warmup-steps"]);
    scratch.succeeds(&format!("{train} --out parts --resume"));
    assert_eq!(scratch.bytes("parts/weights.safetensors"), scratch.bytes("whole/weights.safetensors"));
}

#[test]
fn schedule_options_that_conflict_are_usage_errors() {
    let scratch = Scratch::with_points();
    for (options, cause) in [
        ("--lr-gamma 0.5", "needs --lr-schedule step"),
        ("--lr-schedule cosine --lr-step-every 2", "needs --lr-schedule step"),
        ("--lr-min 0", "needs --lr-schedule cosine"),
        ("--lr-schedule step --lr-step-every 2 --decay-steps 3", "needs --lr-schedule cosine"),
        ("--lr-schedule step", "needs --lr-step-every"),
        ("--lr-schedule step --lr-step-every 2 --lr-gamma 2", "--lr-gamma"),
        ("--lr-schedule cosine --lr-min 0.01", "above the learning rate"),
        ("--lr-schedule cosine --warmup-steps 3 --epochs 1", "3 updates"),
    ] {
        scratch.fails(&format!("train {SMALL} {options} --out run"), 2, &[cause]);
        assert!(!scratch.path("run").exists(), "{options}");
    }
}

const READ_SCALARS: &str = "
import json, sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator(sys.argv[1], size_guidance={'scalars': 0}, purge_orphaned_data=False).Reload()
print(json.dumps({tag: [[e.step, e.value] for e in events.Scalars(tag)] for tag in events.Tags()['scalars']}))
";

#[test]
fn tensorboard_and_the_report_have_each_step_once_after_a_resume() {
    let scratch = Scratch::with_points();
    let train = format!("train {SMALL} --eval-data data.csv --epochs 4 --warmup-steps 2 --out run");
    scratch.succeeds(&format!("{train} --seed 1"));
    scratch.succeeds(&format!("{train} --overwrite --steps 6 --checkpoint-every 2"));
    let summary = scratch.summary(&format!("{train} --resume"));

    let scalars: Value = serde_json::from_str(&scratch.python(READ_SCALARS, &["run/tensorboard"])).unwrap();
    let column = |tag: &str, index: usize| -> Vec<f64> {
        scalars[tag].as_array().unwrap().iter().map(|pair| number(&pair[index])).collect()
    };
    for field in ["loss", "lr"] {
        let tag = format!("train/{field}");
        assert_eq!(column(&tag, 0), Vec::from_iter((1..=12).map(f64::from)));
        assert_all_close(&column(&tag, 1), &updates(&scratch, "run", field));
    }
    for score in ["loss", "accuracy", "auc"] {
        let tag = format!("eval/{score}");
        assert_eq!(column(&tag, 0), [3.0, 6.0, 9.0, 12.0]);
        assert_close(column(&tag, 1)[3], number(&summary["eval"][score]));
    }

    let page = scratch.text("run/report.html");
    for (title, points) in [("Loss", 16), ("AUC", 4), ("Learning rate", 12)] {
        let chart = page.split("<figure>").find(|chart| chart.contains(&format!("<h3>{title}</h3>")));
        assert_eq!(chart.map(|chart| chart.matches("<circle").count()), Some(points), "{title}");
    }
}

#[test]
fn tensorboard_has_the_validation_curves_of_an_amount() {
    let scratch = Scratch::with_points();
    let summary = scratch.summary(&format!("train {SMALL} --loss mse --validation 0.3 --epochs 3 --out run"));
    let scalars: Value = serde_json::from_str(&scratch.python(READ_SCALARS, &["run/tensorboard"])).unwrap();
    let kept = number(&summary["kept"]["epoch"]) as usize - 1;
    for score in ["loss", "rmse", "mae", "r2"] {
        let curve = scalars[format!("validation/{score}")].as_array().unwrap();
        assert_eq!((curve.len(), &curve[kept][0]), (3, &summary["kept"]["step"]));
        assert_close(number(&curve[kept][1]), number(&summary["validation"][score]));
    }
}

#[test]
fn a_damaged_line_of_the_metrics_costs_only_its_point() {
    let scratch = Scratch::with_points();
    scratch.succeeds(&format!("train {SMALL} --out run --steps 3"));
    scratch.write("run/metrics.jsonl", scratch.text("run/metrics.jsonl").replace("\"step\":2", "'step':2"));
    let resumed = scratch.succeeds(&format!("train {SMALL} --out run --steps 5 --resume"));
    assert!(
        resumed.stderr.contains("1 damaged line") && resumed.stderr.contains("line 2"),
        "{}",
        resumed.stderr
    );
    assert_eq!(scratch.text("run/report.html").matches("<circle").count(), 4);
}

const READ_PAGE: &str = "
import html.parser, json, sys
class Page(html.parser.HTMLParser):
    names, text = set(), ''
    def handle_starttag(self, tag, attributes):
        self.names |= {tag, *(name for name, _ in attributes)}
    def handle_data(self, data):
        self.text += data
page = Page()
page.feed(open(sys.argv[1], encoding='utf-8').read())
print(json.dumps([sorted(page.names), page.text]))
";

#[test]
fn users_text_in_the_report_stays_text() {
    let scratch = Scratch::new();
    let [run, file, column, class] = ["<i>'run", "<u>&amp;.csv", "<script>alert(1)</script>", "<img src=x>é"];
    scratch.write(file, format!("{column},label\n1,{class}\n2,other\n"));
    scratch.write("new.csv", format!("{column},label\n{}", format!("1,{class}\n3,other\n").repeat(30)));
    for options in ["--steps 0", "--steps 2 --eval-data new.csv"] {
        scratch.succeeds(&format!("train --data {file} {options} --out {run} --overwrite"));
        let (names, text): (Vec<String>, String) =
            serde_json::from_str(&scratch.python(READ_PAGE, &[&format!("{run}/report.html")])).unwrap();
        for name in ["i", "u", "script", "img", "link", "src", "href"] {
            assert!(!names.iter().any(|found| found == name), "the page has {name}");
        }
        for part in [run, file, column, class] {
            assert!(text.contains(part), "{part} is not in: {text}");
        }
        assert!(!scratch.text(&format!("{run}/report.html")).contains("NaN"));
    }
}

/// The names of a timeline's lanes, and its spans.
fn timeline(scratch: &Scratch, name: &str) -> (BTreeSet<String>, Vec<Value>) {
    let file: Value = serde_json::from_str(&scratch.text(name)).unwrap();
    let events = file["traceEvents"].as_array().unwrap().iter();
    let lanes = events.clone().filter(|event| event["name"] == "thread_name");
    let lanes = lanes.map(|event| event["args"]["name"].as_str().unwrap().to_owned()).collect();
    (lanes, events.filter(|event| event["ph"] == "X").cloned().collect())
}

#[test]
fn a_trace_and_a_profile_show_the_steps_and_change_nothing() {
    let scratch = Scratch::with_points();
    let options = format!("{SMALL} --threads 2 --steps 5");
    let traced =
        scratch.succeeds(&format!("train {options} --out run --trace run/trace.json --profile --json"));
    assert_eq!(scratch.bytes("run/weights.safetensors"), scratch.trained_weights(&options));
    assert_eq!(traced.stdout.lines().count(), 1);
    for part in ["matmul", "communication", "fused_reduce", "waiting"] {
        assert!(traced.stderr.contains(part), "{}", traced.stderr);
    }
    let (lanes, spans) = timeline(&scratch, "run/trace.json");
    assert_eq!(Vec::from_iter(lanes), ["runs", "worker 0", "worker 1"]);
    assert_eq!(spans.iter().filter(|span| span["name"] == "training step").count(), 5);
    let is_first_layer = |span: &&Value| {
        let inputs = span["args"]["inputs"].as_str().unwrap_or_default();
        inputs.starts_with("x, 0.weight") && span["args"]["place"] == 1
    };
    assert_eq!(spans.iter().filter(is_first_layer).count(), 5);
}

#[test]
fn a_trace_harms_no_file_and_outlives_a_failure() {
    let scratch = Scratch::with_points();
    scratch.fails(&format!("train {SMALL} --trace data.csv"), 2, &["--trace", "overwrite"]);
    scratch.fails(&format!("train {SMALL} --out run --trace run/run.json"), 2, &["--trace", "overwrite"]);
    scratch.fails(&format!("train {SMALL} --trace missing/trace.json"), 2, &["--trace", "does not exist"]);
    scratch.fails(&format!("train {SMALL} --loss mse --lr 1e30 --trace trace.json"), 1, &["not finite"]);
    assert!(!timeline(&scratch, "trace.json").1.is_empty());
}

#[cfg(feature = "gloo")]
#[test]
fn each_rank_writes_its_own_trace() {
    let scratch = Scratch::with_points();
    scratch.succeeds(&format!("launch --ranks 2 -- train {SMALL} --steps 2 --trace trace.json"));
    for (rank, name) in ["trace.json", "trace.rank1.json"].into_iter().enumerate() {
        let spans = timeline(&scratch, name).1;
        assert!(spans.iter().all(|span| span["pid"] == rank));
        assert!(spans.iter().any(|span| span["cat"] == "communication" && span["args"]["remote"] == true));
    }
}

#[cfg(feature = "gloo")]
#[test]
fn servers_follow_the_schedule() {
    let scratch = Scratch::with_points();
    let train = format!("train {SMALL} --epochs 2 --lr 0.1 --warmup-steps 2 --lr-schedule cosine");
    scratch.succeeds(&format!("{train} --out alone"));
    let served = scratch.succeeds(&format!("launch --ranks 2 --servers 1 -- {train} --out served --profile"));
    assert_all_close(&updates(&scratch, "served", "loss"), &updates(&scratch, "alone", "loss"));
    assert!(served.stderr.contains("with other processes"), "{}", served.stderr);
}

#[test]
fn bash_completes_options() {
    let scratch = Scratch::new();
    scratch.write("oarlock.bash", scratch.succeeds("completions bash").stdout);
    let script = "source ./oarlock.bash; COMP_WORDS=(oarlock train --warm); COMP_CWORD=2; \
        _oarlock oarlock --warm train; echo ${COMPREPLY[@]}";
    let mut bash = std::process::Command::new("bash");
    bash.args(["-c", script]).current_dir(scratch.path(""));
    assert_eq!(common::finish(&mut bash, 0).stdout, "--warmup-steps\n");
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        assert!(scratch.succeeds(&format!("completions {shell}")).stdout.contains("warmup-steps"), "{shell}");
    }
}
