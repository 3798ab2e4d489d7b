//! What `--out` and `--trace` may name. A private link stands for `/dev/stdout`, which a fault could replace.

mod common;

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::process::Command;

use common::{Scratch, finish};

const PREDICT: &str = "predict run --data data.csv --out";

/// With a run, and its predictions.
fn scratch() -> (Scratch, String) {
    let scratch = Scratch::with_points();
    scratch.succeeds("train --data data.csv --model mlp:4 --steps 1 --out run");
    scratch.succeeds(&format!("{PREDICT} plain.csv"));
    symlink("/proc/self/fd/1", scratch.path("stdout")).unwrap();
    symlink("/proc/self/fd", scratch.path("fd")).unwrap();
    let predictions = scratch.text("plain.csv");
    (scratch, predictions)
}

/// `$0` is the binary.
fn bash(scratch: &Scratch, script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-ec", script, env!("CARGO_BIN_EXE_oarlock")]).current_dir(scratch.path(""));
    command
}

#[test]
fn a_descriptor_is_written_where_it_stands() {
    let (scratch, lines) = scratch();
    let script = format!(
        "echo first > appended; $0 {PREDICT} stdout >> appended; $0 {PREDICT} fd/7 7>> appended
         {{ echo first; $0 {PREDICT} stdout; $0 {PREDICT} fd/1; echo last; }} > shared
         {{ $0 {PREDICT} /proc/$$/fd/8; }} 8>> appended"
    );
    finish(&mut bash(&scratch, &script), 0);
    assert_eq!(scratch.text("appended"), format!("first\n{lines}{lines}{lines}"));
    assert_eq!(scratch.text("shared"), format!("first\n{lines}{lines}last\n"));
    assert!(scratch.path("stdout").is_symlink());
    finish(&mut bash(&scratch, &format!("$0 {PREDICT} fd/9 9>&-")), 1);
    finish(&mut bash(&scratch, &format!("$0 {PREDICT} stdout >> data.csv")), 2);
}

#[test]
fn pipes_take_predictions_graphs_and_traces() {
    let (scratch, lines) = scratch();
    finish(&mut bash(&scratch, &format!("mkfifo fifo; cat fifo > read & $0 {PREDICT} fifo; wait")), 0);
    assert_eq!(scratch.text("read"), lines);
    assert!(scratch.path("fifo").metadata().unwrap().file_type().is_fifo());
    assert!(scratch.succeeds("graph --data data.csv --out stdout").stdout.starts_with("digraph"));
    assert!(
        scratch.succeeds("train --data data.csv --steps 1 --trace stdout").stdout.contains("traceEvents")
    );
}

#[test]
fn only_standard_outputs_reader_may_leave_early() {
    let (scratch, _) = scratch();
    for (words, code) in [("stdout", 0), ("fd/7 7>&1 >&2", 1)] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let said = finish(bash(&scratch, &format!("$0 {PREDICT} {words}")).stdout(writer), code).stderr;
        assert_eq!(said.contains("error"), code == 1, "{said}");
    }
}

#[test]
fn a_file_is_written_through_links_and_keeps_its_mode() {
    let (scratch, lines) = scratch();
    fs::create_dir(scratch.path("links")).unwrap();
    symlink("../scores.csv", scratch.path("links/latest")).unwrap();
    scratch.succeeds(&format!("{PREDICT} links/latest"));
    for mode in [0o600, 0o666, 0o440] {
        fs::set_permissions(scratch.path("scores.csv"), Permissions::from_mode(mode)).unwrap();
        scratch.succeeds(&format!("{PREDICT} links/latest"));
        assert_eq!(scratch.path("scores.csv").metadata().unwrap().permissions().mode() & 0o777, mode);
    }
    assert!(scratch.path("links/latest").is_symlink() && scratch.text("scores.csv") == lines);
    symlink("loop", scratch.path("loop")).unwrap();
    scratch.fails(&format!("{PREDICT} loop"), 1, &["cannot write loop"]);
    scratch.fails(&format!("{PREDICT} run/checkpoints/step-00000001/state.bin"), 2, &["would overwrite"]);
}

#[test]
fn the_progress_lines_loss_is_recent() {
    let scratch = Scratch::with_points();
    let said = scratch.succeeds("train --data data.csv --model mlp:4 --lr 0.1 --steps 40 --out run").stderr;
    let shown = said.rsplit_once("mean loss ").unwrap().1.lines().next().unwrap();
    assert_eq!(shown, format!("{:.4}", scratch.losses("run")[36..].iter().sum::<f64>() / 4.0));
}
