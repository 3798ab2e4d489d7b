//! Meeting through both stores, and who is turned away.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use oarlock_rendezvous::{Job, JobOptions, Rendezvous};

fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr()).unwrap().to_string()
}

fn with_both_stores(test: impl Fn(&Rendezvous)) {
    let folder = tempfile::tempdir().unwrap();
    test(&Rendezvous::Folder(folder.path().join("meet")));
    test(&Rendezvous::Http(free_address()));
}

fn options(rank: usize, size: usize, rendezvous: &Rendezvous) -> JobOptions {
    JobOptions::new(rank, size, rendezvous.clone()).token("secret").timeout(Duration::from_secs(30))
}

/// Rank 0 starts last.
fn on_each_rank<T: Send>(size: usize, rendezvous: &Rendezvous, work: impl Fn(Job) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let start = |rank| {
            let work = &work;
            scope.spawn(move || {
                thread::sleep(Duration::from_millis(if rank == 0 { 100 } else { 0 }));
                work(options(rank, size, rendezvous).join().unwrap())
            })
        };
        (0..size).map(start).collect::<Vec<_>>().into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, expected: &str) {
    let error = format!("{:#}", result.unwrap_err());
    assert!(error.contains(expected), "{error}");
}

#[test]
fn ranks_meet_in_any_order_and_may_meet_again() {
    with_both_stores(|rendezvous| {
        for attempt in 0..2 {
            on_each_rank(3, rendezvous, |job| {
                assert!(job.address().is_loopback());
                let all = job.all_gather("number", &[attempt, job.rank() as u8]).unwrap();
                assert_eq!(all, [[attempt, 0], [attempt, 1], [attempt, 2]]);
            });
        }
    });
}

#[test]
fn strangers_and_doubles_are_refused_with_the_reason() {
    with_both_stores(|rendezvous| {
        on_each_rank(2, rendezvous, |job| {
            if job.rank() == 0 {
                assert_fails(options(1, 2, rendezvous).token("other").join(), "token is not this job's");
                assert_fails(options(1, 2, rendezvous).join(), "already joined as rank 1");
                assert_fails(options(2, 3, rendezvous).join(), "the job has 2 ranks, not 3");
                assert_fails(options(0, 2, rendezvous).join(), "in use");
            }
            job.agree(&[("the job", "unharmed".into())]).unwrap();
        });
    });
}

#[test]
fn jobs_pass_over_taken_ports_and_each_other_s_stores() {
    // These are the ports of two launchers, and of a program that accepts calls and never answers.
    let neighbours = || {
        let first = TcpListener::bind("127.0.0.1:0").ok()?;
        let port = first.local_addr().ok()?.port();
        let next = |step| TcpListener::bind(("127.0.0.1", port.checked_add(step)?)).ok();
        Some([first, next(1)?, next(2)?])
    };
    let taken = std::iter::repeat_with(neighbours).take(100).flatten().next().unwrap();
    let after = |index: usize| Rendezvous::HttpAfter(taken[index].local_addr().unwrap().to_string());
    on_each_rank(2, &after(0), |outer| {
        if outer.rank() == 0 {
            assert_eq!(on_each_rank(3, &after(1), |inner| inner.size()), [3; 3]);
        }
        outer.all_gather("end", &[]).unwrap();
    });
}

#[test]
fn an_absent_rank_is_named() {
    with_both_stores(|rendezvous| {
        let join = |rank| options(rank, 3, rendezvous).timeout(Duration::from_millis(600)).join();
        assert_fails(join(1), "rank 0 had not come");
        assert_fails(join(0), "rank 1, rank 2 had not joined");
    });
}

#[test]
fn a_difference_in_settings_or_a_rank_s_failure_reaches_everyone() {
    with_both_stores(|rendezvous| {
        on_each_rank(3, rendezvous, |job| {
            let seed = (job.rank() / 2).to_string();
            let agreed = job.agree(&[("the batch", "8".into()), ("the seed", seed)]);
            assert_fails(agreed, "on rank 0 the seed is 0, but on rank 2 the seed is 1");
            job.all_gather("ready", &[]).unwrap();
            match job.rank() {
                1 => job.give_up("rank 1 has no data"),
                _ => assert_fails(job.all_gather("data", &[]), "rank 1 has no data"),
            }
        });
    });
}

#[test]
fn the_http_store_checks_the_token_and_limits_requests() {
    let address = free_address();
    let job = options(0, 1, &Rendezvous::Http(address.clone())).join().unwrap();
    let status = |request: String| {
        let (mut stream, mut line) = (TcpStream::connect(&address).unwrap(), [0; 12]);
        stream.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_exact(&mut line).unwrap();
        String::from_utf8_lossy(&line[9..]).into_owned()
    };
    let token = "Authorization: Bearer job:secret\r\n";
    assert_eq!(status(format!("GET /size HTTP/1.1\r\n{token}\r\n")), "200");
    assert_eq!(status("GET /size HTTP/1.1\r\n\r\n".into()), "401");
    assert_eq!(status(format!("GET /a/b HTTP/1.1\r\n{token}\r\n")), "400");
    assert_eq!(status(format!("PUT /size HTTP/1.1\r\n{token}Content-Length: 1\r\n\r\n9")), "409");
    assert_eq!(status(format!("PUT /big HTTP/1.1\r\n{token}Content-Length: 99999999999\r\n\r\n")), "413");
    assert_eq!(status(format!("GET /size HTTP/1.1\r\n{token}Long: {}", "x".repeat(40_000))), "431");
    assert_eq!(job.wait_for("size").unwrap().unwrap(), b"1");
}
