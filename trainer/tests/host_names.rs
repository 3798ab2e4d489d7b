//! Ranks that know rank 0's host by a name, in network namespaces with hosts files of their own.

#![cfg(feature = "gloo")]

mod common;

use std::process::Command;

use common::{Scratch, finish};

/// Hosts `a` (10.78.0.1) and `b` (10.78.0.2), whose names come from the files `a.hosts` and `b.hosts` alone.
const NETWORK: &str = r#"
set -eu
PATH=$PATH:/usr/sbin:/sbin
mount -t tmpfs none /run
echo 'hosts: files' >nsswitch
mount --bind nsswitch /etc/nsswitch.conf
ip netns add a
ip netns add b
ip link add eth0 netns a type veth peer name eth0 netns b
ip -n a address add 10.78.0.1/24 dev eth0
ip -n b address add 10.78.0.2/24 dev eth0
for host in a b; do
  ip -n $host link set eth0 up
  ip -n $host link set lo up
  touch $host.hosts
done
on() { # HOST COMMAND...
  nsenter --net=/run/netns/$1 unshare --mount sh -c 'mount --bind $0.hosts /etc/hosts && exec env "$@"' "$@"
}
rank() { # HOST RANK OPTION...
  on $1 RANK=$2 "$OARLOCK" train --model mlp:8 --steps 3 --places 1 --timeout 60 "${@:3}"
}
all_succeed() { for process in "$@"; do wait $process; done; }
await() { for _ in $(seq 600); do "$@" && return; sleep 0.1; done; false; }
export WORLD_SIZE=2 MASTER_ADDR=first MASTER_PORT=29500 XDG_STATE_HOME=$PWD
"#;

/// Runs a script that must succeed, with `first` at these addresses for `a` and for `b`. Gives all that it says.
fn on_two_hosts(first: [&str; 2], script: &str) -> String {
    let scratch = Scratch::new();
    for (host, address) in ["a", "b"].into_iter().zip(first).filter(|(_, address)| !address.is_empty()) {
        scratch.write(&format!("{host}.hosts"), format!("{address} first\n"));
    }
    let mut command = Command::new("unshare");
    command.args("--map-root-user --net --mount --pid --fork --kill-child --mount-proc bash -c".split(' '));
    command.arg(format!("{NETWORK}{script}")).env("OARLOCK", env!("CARGO_BIN_EXE_oarlock"));
    let output = finish(command.env_remove("OARLOCK_TOKEN").current_dir(scratch.path("")), 0);
    output.stdout + &output.stderr
}

#[test]
fn the_name_may_be_loopback_or_a_proxy_s_on_rank_0_s_host() {
    let script = "export WORLD_SIZE=3
        rank a 0 & zero=$!
        rank a 1 & one=$!
        rank b 2
        all_succeed $zero $one";
    assert!(on_two_hosts(["127.0.1.1", "10.78.0.1"], script).contains("in each of 3 ranks"));
    let script = "rank a 0 & zero=$!; rank b 1; all_succeed $zero";
    assert!(on_two_hosts(["10.78.0.9", "10.78.0.1"], script).contains("in each of 2 ranks"));
}

#[test]
fn the_name_may_appear_or_move_while_the_ranks_wait() {
    let script = "rank a 0 2>zero.log & zero=$!
        rank b 1 2>one.log & one=$!
        await grep -q waiting zero.log
        await grep -q waiting one.log
        echo 10.78.0.1 first | tee a.hosts >b.hosts
        all_succeed $zero $one";
    assert!(on_two_hosts(["", "10.78.0.9"], script).contains("Trained 3 steps"));
}

#[test]
fn a_name_that_never_appears_is_reported() {
    let said = on_two_hosts(["", ""], "for number in 0 1; do rank a $number --timeout 0.5 || true; done");
    assert_eq!(said.matches("cannot find the address of first:29500").count(), 2, "{said}");
}

#[test]
fn with_no_token_given_only_the_user_s_own_ranks_are_admitted() {
    let script = "rank a 0 & zero=$!
        XDG_STATE_HOME=$PWD/other rank b 1 && exit 1
        GLOO_SOCKET_IFNAME=ib0,eth0 rank b 1
        all_succeed $zero";
    let said = on_two_hosts(["10.78.0.1"; 2], script);
    assert!(said.contains("other/oarlock/job-token: copy rank 0's") && said.contains("Trained 3"), "{said}");
}

#[test]
fn localhost_and_a_job_on_one_host_stay_on_loopback() {
    let script = r#"echo 127.0.0.1 localhost >>a.hosts
        listening() { on a ss -Hltn "sport = :$1" | grep .; }
        MASTER_ADDR=localhost rank a 0 &
        LOCAL_WORLD_SIZE=2 MASTER_PORT=29600 rank a 0 &
        await listening 29500
        await listening 29600"#;
    let said = on_two_hosts(["127.0.1.1", ""], script);
    assert!(said.contains("127.0.0.1:29500") && said.contains("127.0.1.1:29600"), "{said}");
}

#[test]
fn a_server_is_reached_under_a_name_that_is_loopback_on_its_host() {
    let script = r#"on a "$OARLOCK" serve --listen first:7000 &
        WORLD_SIZE=1 rank b 0 --servers first:7000"#;
    assert!(on_two_hosts(["127.0.1.1", "10.78.0.1"], script).contains("Trained 3 steps"));
}
