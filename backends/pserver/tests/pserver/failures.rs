//! Broken connections, missing processes, and callers that do not belong.

use std::time::Duration;

use anyhow::Result;
use oarlock_engine::World;
use oarlock_engine::extend::{Communicator, update_rule};
use oarlock_pserver::*;
use oarlock_tests::assert_fails;
use oarlock_tests::proxy::Proxy;

use crate::{TOKEN, declare, on_all_ranks, on_ranks, options_for, read, start_servers};

#[test]
fn dropped_connections_neither_lose_a_gradient_nor_repeat_one() -> Result<()> {
    const STEPS: usize = 40;
    let (servers, block) = (start_servers(1)?, Block::new("w", 0, 100, 30));
    for mode in [SyncMode::Sync, SyncMode::Async] {
        let proxy = Proxy::start(servers[0].address(), 16)?;
        let options = ClientOptions::new(&[proxy.address().to_string()], TOKEN).mode(mode);
        let all = on_all_ranks(&options, 2, |client| {
            declare(&client, std::slice::from_ref(&block))?;
            let ones = vec![1.0; block.elements()];
            for _ in 0..STEPS {
                client.send(&[(&block, BlockGradient::Dense(&ones))])?;
                client.send(&[(&block, BlockGradient::Selected(&[0], &ones[..30]))])?;
                client.update(Some(&UpdateStep::new(1.0)))?;
            }
            client.barrier("the end")?;
            read(&client, &block)
        })?;
        let expected = |index| if index < 30 { -4.0 } else { -2.0 } * STEPS as f32;
        assert!(all.iter().all(|values| values.iter().copied().eq((0..3000).map(expected))), "{mode}");
        assert!(proxy.cuts().iter().all(|&cuts| cuts >= 3), "{:?}", proxy.cuts());
    }
    Ok(())
}

#[test]
fn strangers_are_refused_and_leave_the_job_alone() -> Result<()> {
    let servers = start_servers(2)?;
    let (options, [first, second]) =
        (options_for(&servers), [0, 1].map(|it| servers[it].address().to_string()));
    let client = options.clone().connect()?;
    for (stranger, reason) in [
        (ClientOptions::new(&[&first, &second], "another token"), "the token is not this job's"),
        (ClientOptions::new(&[&second, &first], TOKEN), "this is shard 1/2, but it was listed as 0/2"),
        (ClientOptions::new(&[&first], TOKEN), "this is shard 0/2, but it was listed as 0/1"),
        (options.clone(), "another process has already joined as rank 0"),
        (
            options.clone().world(World::new(1, 2)?),
            "another job, of 1 rank in sync mode, and yours is of 2 ranks",
        ),
        (options.clone().mode(SyncMode::Geo), "yours is of 1 rank in geo mode"),
        (options.clone().job("other"), "named \"other\""),
    ] {
        assert_fails(stranger.connect(), &["server 0 (127.0.0.1:", "refused", reason]);
    }
    client.barrier("going on")
}

#[test]
fn bad_settings_are_errors() -> Result<()> {
    let servers = start_servers(1)?;
    let taken = ServerOptions::new(0, 1, TOKEN, update_rule).listen(servers[0].address()).start();
    assert_fails(taken, &[&format!("cannot listen on {}", servers[0].address())]);
    assert!(servers[0].address().ip().is_loopback());
    assert_fails(ServerOptions::new(0, 1, " ", update_rule).start(), &["a job's token is one line"]);
    assert_fails(ServerOptions::new(2, 2, TOKEN, update_rule).start(), &["no shard 2 among 2"]);
    assert_fails(
        ServerOptions::new(0, 1, TOKEN, update_rule).tls(b"no", b"no").start(),
        &["TLS certificate"],
    );
    for address in ["localhost", "127.0.0.1:0", "http://127.0.0.1:1", ""] {
        assert_fails(ClientOptions::new(&[address], TOKEN).connect(), &["is not HOST:PORT"]);
    }
    Ok(())
}

#[test]
fn a_rank_that_never_comes_leaves_or_gives_up_is_named() -> Result<()> {
    let servers = start_servers(2)?;
    let alone = options_for(&servers).world(World::new(0, 2)?).timeout(Duration::from_secs(1)).connect();
    assert_fails(alone, &["after 1s, rank 1 had not come to the start of the job"]);

    for (gives_up, reason) in [(false, "rank 1 has left the job"), (true, "rank 1 gave up: its disk is full")]
    {
        let mut outcomes = on_ranks(&options_for(&servers), 2, |client| {
            client.all_gather("the first step", &[])?;
            match client.world().rank() {
                0 => return client.barrier("the next step"),
                _ if gives_up => client.abandon(&anyhow::anyhow!("its disk is full")),
                _ => {}
            }
            Ok(())
        });
        assert_fails(outcomes.remove(0), &[reason]);
    }
    Ok(())
}

#[test]
fn a_slow_rank_that_keeps_calling_is_waited_for() -> Result<()> {
    let servers = start_servers(1)?;
    on_all_ranks(&options_for(&servers).mode(SyncMode::Async).timeout(Duration::from_secs(2)), 2, |client| {
        for _ in 0..25 * client.world().rank() {
            std::thread::sleep(Duration::from_millis(100));
            client.squared_norm()?;
        }
        client.barrier("the end")
    })
    .map(drop)
}

#[test]
fn a_restarted_server_does_not_pass_for_the_old_one() -> Result<()> {
    let servers = start_servers(1)?;
    let (client, address) = (options_for(&servers).connect()?, servers[0].address());
    drop(servers);
    let _new = ServerOptions::new(0, 1, TOKEN, update_rule).listen(address).start()?;
    assert_fails(client.barrier("going on"), &["server 0", "the server was restarted"]);
    Ok(())
}
