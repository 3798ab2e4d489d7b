//! What a job with servers computes, and how it is set up.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use oarlock_tests::proxy::Proxy;
use serde_json::Value;

use crate::common::running::{Running, about, wait_until};
use crate::common::{Scratch, assert_close, finish, number, read_weights};
use crate::{CLICKS, SHORT, as_rank, command, process_of, serve, with_clicks};

fn assert_same_summary(found: &Value, expected: &Value) {
    for field in ["/steps", "/rows", "/eval/rows", "/eval/loss", "/eval/auc", "/table/keys"] {
        assert_close(number(found.pointer(field).unwrap()), number(expected.pointer(field).unwrap()));
    }
}

#[test]
fn a_ctr_run_agrees_with_the_local_one_from_day_to_day() {
    let scratch = with_clicks();
    let days = |launch: &str, run: &str| {
        let train = format!("{launch} train {CLICKS} --eval-data clicks.csv --pass-rows 100 --epochs 2");
        let first = scratch.summary(&format!("{train} --date 2026-03-01 --clip-norm 0.5 --out {run}1"));
        let later = "--date 2026-03-09 --shrink --shrink-score 2 --table-memory 4KiB --merge-steps 2";
        let second = scratch.summary(&format!("{train} --init-from {run}1 {later} --out {run}2"));
        scratch.succeeds(&format!("export {run}2 --delta --out {run}3"));
        [first, second, scratch.summary(&format!("eval {run}2 --data clicks.csv --places 1"))]
    };
    let local = days("", "local");
    assert!(number(&local[1]["table"]["keys"]) < number(&local[0]["table"]["keys"]), "nothing was shrunk");

    days("launch --ranks 1 --servers 3 --", "one");
    for file in ["2/weights.safetensors", "2/table.bin", "3/table.bin"] {
        assert!(scratch.bytes(&format!("one{file}")) == scratch.bytes(&format!("local{file}")), "{file}");
    }
    let states = ["one2/state.bin", "local2/state.bin"].map(|file| scratch.bytes(file));
    let [one, alone] =
        states.each_ref().map(|bytes| safetensors::SafeTensors::deserialize(&bytes[24..]).unwrap());
    assert_eq!(one.len(), alone.len());
    for (name, tensor) in alone.iter() {
        // The verdict ends with the gradients' norm, whose squares the servers add in another order.
        let compared = if name == "train@VERDICT" { 5 * size_of::<f64>() } else { tensor.data().len() };
        assert!(one.tensor(name).unwrap().data()[..compared] == tensor.data()[..compared], "{name}");
    }
    let served = days("launch --ranks 3 --servers 2 --", "three");
    (0..2).for_each(|day| assert_same_summary(&served[day], &local[day]));
    assert_eq!(served[2]["eval"]["auc"], served[1]["eval"]["auc"]);
}

#[test]
fn async_and_geo_mode_learn_and_count_every_row() {
    let scratch = with_clicks();
    for mode in ["async", "geo --geo-steps 4"] {
        let train = format!("train {CLICKS} --eval-data clicks.csv --epochs 4 --lr 0.01 --sync-mode {mode}");
        let summary =
            scratch.summary(&format!("launch --ranks 2 --servers 2 -- {train} --out run --overwrite"));
        assert_eq!((&summary["rows"], &summary["table"]["keys"]), (&1200.into(), &110.into()), "{mode}");
        assert!(number(&summary["eval"]["auc"]) > 0.85, "{mode}: {summary}");
        assert_eq!(
            scratch.summary("eval run --data clicks.csv --places 1")["eval"]["auc"],
            summary["eval"]["auc"]
        );
    }
}

#[test]
fn async_and_geo_mode_count_the_updates_of_all_ranks() {
    let scratch = Scratch::new();
    // Of each batch, rank 0 has the first row, rank 1 the second, and rank 2 none.
    scratch.write("rows.csv", "x,w,label\n1,1,1\n2,3,5\n1,0,1\n2,1,3\n1,1,2\n1e30,1,0\n1,1,4\n");
    let train = "train --data rows.csv --weight w --scale none --loss mse --model mlp: --batch 2 --no-shuffle --epochs 1 \
        --lr 0 --on-non-finite skip --places 1";
    scratch.succeeds(&format!("{train} --out local"));
    for mode in ["async", "geo"] {
        let summary = scratch
            .summary(&format!("launch --ranks 3 --servers 1 -- {train} --sync-mode {mode} --out {mode}"));
        assert_eq!(
            [&summary["steps"], &summary["rows"], &summary["skipped_non_finite"]],
            [4, 6, 1],
            "{mode}"
        );
        assert!(summary["skipped_weightless"].is_null(), "{summary}");
        let (lines, local) = (scratch.steps(mode), scratch.steps("local"));
        assert_eq!(
            lines.iter().map(|line| line["skipped"] == true).collect::<Vec<_>>(),
            [false, false, true, false]
        );
        [0, 1, 3]
            .into_iter()
            .for_each(|step| assert_close(number(&lines[step]["loss"]), number(&local[step]["loss"])));
    }
}

#[test]
fn ids_keep_all_64_bits() {
    let ids = [0, 5, (1 << 32) + 5, 1 << 53, (1 << 53) + 1, 1 << 63, u64::MAX];
    // Only the third id is never clicked, so shrinking evicts it alone.
    let line = |id: &u64| format!("click:{} 1:{id}\n", u8::from(*id != ids[2]));
    let scratch = Scratch::new();
    scratch.write("ids.txt", ids.iter().map(line).collect::<String>());
    let train = "train --data ids.txt --format slot:id --label click --model ctr:4 --epochs 1 --places 1";
    let first = scratch.summary(&format!("launch --ranks 2 --servers 3 -- {train} --out first"));
    let second = scratch
        .summary(&format!("launch --ranks 1 --servers 2 -- {train} --init-from first --shrink --out second"));
    assert_eq!([&first["table"]["keys"], &second["table"]["keys"]], [7, 6]);
    let saved = scratch.bytes("second/table.bin");
    for id in &ids[2..] {
        assert_eq!(saved.windows(8).any(|bytes| bytes == id.to_le_bytes()), *id != ids[2], "{id}");
    }
}

#[test]
fn a_proxy_that_drops_connections_changes_no_bit() {
    let (scratch, train) = (with_clicks(), format!("train {CLICKS} --pass-rows 100"));
    scratch.succeeds(&format!("launch --ranks 2 --servers 1 -- {train} --out direct"));
    let (_server, address) = serve(&scratch, "");
    let proxy = Proxy::start(address.parse().unwrap(), 24).unwrap();
    finish(
        &mut command(
            &scratch,
            &format!("launch --ranks 2 -- {train} --servers {} --out proxied", proxy.address()),
        ),
        0,
    );
    assert!(proxy.cuts().iter().all(|&cuts| cuts >= 3), "{:?}", proxy.cuts());
    for file in ["state.bin", "table.bin", "metrics.jsonl"] {
        assert!(
            scratch.bytes(&format!("proxied/{file}")) == scratch.bytes(&format!("direct/{file}")),
            "{file}"
        );
    }
}

#[test]
fn ranks_and_servers_that_others_start_share_the_users_token_and_serve_job_after_job() {
    let scratch = Scratch::new();
    let servers = [0, 1].map(|shard| serve(&scratch, &format!("--shard {shard}/2")));
    assert!(servers[0].1.starts_with("127.0.0.1:"));
    assert_eq!(scratch.path("state/oarlock/token").metadata().unwrap().permissions().mode() & 0o077, 0);
    let train = format!("{SHORT} --servers {},{}", servers[0].1, servers[1].1);
    finish(&mut command(&scratch, &format!("{train} --out alone")), 0);
    for rank in [1, 0].map(|rank| as_rank(&scratch, (rank, 2), &format!("{train} --out pair"))) {
        rank.ends(0, &[]);
    }
    let [alone, pair] =
        ["alone", "pair"].map(|run| read_weights(&scratch.path(&format!("{run}/weights.safetensors"))));
    alone.values().flatten().zip(pair.values().flatten()).for_each(|(&a, &b)| assert_close(a, b));

    for (rank, seed) in [0, 1]
        .map(|rank| as_rank(&scratch, (rank, 2), &format!("{train} --seed {rank}")))
        .into_iter()
        .zip(0..)
    {
        rank.ends(1, &["the ranks disagree", &format!("--seed is {seed}")]);
    }
}

#[test]
fn tls_serves_only_those_who_trust_the_certificate() {
    let scratch = Scratch::new();
    for name in ["own", "other"] {
        let request = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} -keyout {name}.key \
             -out {name}.pem -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        );
        finish(Command::new("openssl").args(request.split(' ')).current_dir(scratch.path("")), 0);
    }
    let ((_secure, secure), (_plain, plain)) =
        (serve(&scratch, "--tls-cert own.pem --tls-key own.key"), serve(&scratch, ""));
    let train =
        |options: String| Running::start(&mut command(&scratch, &format!("{SHORT} --servers {options}")));
    for (rank, code, message) in [
        (train(format!("{secure} --tls-ca own.pem")), 0, "1 parameter server"),
        (train(format!("{secure} --tls-ca other.pem")), 1, "certificate"),
        (train(format!("{secure} --tls-ca own.key")), 1, "own.key holds no certificate"),
        (train(secure.clone()), 1, "both use TLS, or neither"),
        (train(format!("{plain} --tls-ca own.pem")), 1, "both use TLS, or neither"),
    ] {
        rank.ends(code, &[message]);
    }
    let mismatched = Running::start(&mut command(&scratch, "serve --tls-cert own.pem --tls-key other.key"));
    mismatched.ends(1, &["cannot use the TLS certificate and key"]);
}

#[test]
fn the_graph_shows_the_calls_to_the_servers() {
    let scratch = with_clicks();
    scratch.succeeds(&format!("graph {CLICKS} --clip-norm 1 --servers a:1,b:1 --out step.txt"));
    let graph = scratch.text("step.txt");
    let position = |op: &str| graph.find(&format!(" {op}")).unwrap_or_else(|| panic!("no {op} in {graph}"));
    assert!(
        ["prefetch_sparse", "send", "send_sparse", "server_norm", "gate", "server_update", "recv"]
            .map(position)
            .is_sorted()
    );
    assert!(!graph.contains(" adam") && !graph.contains("push_sparse"));
}

#[test]
fn mistakes_are_usage_errors() {
    let scratch = Scratch::new();
    for (words, message) in [
        ("serve --shard 2/2", "I from 0 to S - 1"),
        ("serve --listen nowhere", "HOST:PORT or PORT"),
        ("serve --tls-cert a.pem", "--tls-key"),
        ("train --sync-mode async", "needs parameter servers"),
        ("train --servers 2", "launch --servers S"),
        ("train --servers 127.0.0.1:1,127.0.0.1:1", "listed twice"),
        ("train --servers 127.0.0.1:1 --rendezvous meet", "meet there"),
        ("launch --ranks 2 -- train --sync-mode geo", "needs parameter servers"),
        ("launch --ranks 2 --servers 1 -- train --geo-steps 5", "needs --sync-mode geo"),
        ("launch --ranks 2 --servers 1 -- train --strategy reduce", "do not apply"),
        ("launch --ranks 2 --servers 1 -- train --servers 127.0.0.1:1", "one of the two"),
        ("launch --ranks 1 --servers 1 -- train --data /dev/stdin", "save it to a file"),
        ("launch --ranks 2 --servers 1 --max-restarts 1 -- train", "needs train's --out"),
    ] {
        Running::start(&mut command(&scratch, words)).ends(2, &[message]);
    }
}

#[test]
fn ten_thousand_steps_leave_memory_threads_and_files_level() {
    let scratch = Scratch::new();
    scratch.write("ids.txt", (0..1000).map(|id| format!("click:{} 1:{id}\n", id % 2)).collect::<String>());
    let train = "train --data ids.txt --format slot:id --label click --model ctr:2 --batch 10 --places 1";
    let words = format!("launch --ranks 1 --servers 1 -- {train} --steps 1000000 --out run");
    let launcher = Running::start(&mut command(&scratch, &words));
    let usage_after = |steps: usize| {
        // Each wait has a deadline of its own.
        for steps in (0..=steps).step_by(1000).skip(1) {
            let lines = || {
                std::fs::read_to_string(scratch.path("run/metrics.jsonl"))
                    .map_or(0, |text| text.lines().count())
            };
            wait_until("it has trained", || {
                (std::thread::sleep(std::time::Duration::from_millis(100)), lines()).1 >= steps
            });
        }
        ["rank 0", "server 0"].map(|name| process_of(&launcher, name)).map(|process| {
            let status = about(process, "status");
            let field = |name| {
                status
                    .split_once(name)
                    .unwrap()
                    .1
                    .split_whitespace()
                    .next()
                    .unwrap()
                    .parse::<usize>()
                    .unwrap()
            };
            let files = std::fs::read_dir(format!("/proc/{}/fd", process.as_raw_nonzero())).unwrap().count();
            [field("RssAnon:"), field("Threads:"), files]
        })
    };
    for (warm, late) in usage_after(1000).into_iter().zip(usage_after(10_000)) {
        // In KiB. A thread that feeds a pass comes and goes.
        assert!(
            late[0] <= warm[0] + 512 && late[1] <= warm[1] + 1 && late[2] <= warm[2],
            "{warm:?}, then {late:?}"
        );
    }
}
