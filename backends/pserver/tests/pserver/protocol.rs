//! The protocol as a stock client sees it.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::{TOKEN, start_servers};

/// Runs a script beside the modules that `grpcio-tools` generates from the `.proto`.
fn run_python(script: &str) -> Result<String> {
    let (servers, generated) = (start_servers(1)?, tempfile::tempdir()?);
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let python = |arguments: &[&str]| {
        let mut command = Command::new(root.join("../../target/python/bin/python"));
        command
            .current_dir(root)
            .args(arguments)
            .env("PYTHONPATH", generated.path())
            .env("OARLOCK_TOKEN", TOKEN);
        let output = command.output().context("run scripts/test, which installs Python's packages")?;
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        anyhow::Ok(String::from_utf8(output.stdout)?)
    };
    let [messages, stubs] =
        ["python", "grpc_python"].map(|kind| format!("--{kind}_out={}", generated.path().display()));
    python(&["-m", "grpc_tools.protoc", "-Iproto", &messages, &stubs, "pserver.proto"])?;
    python(&[script, &servers[0].address().to_string()])
}

#[test]
fn a_stock_python_client_pushes_and_pulls() -> Result<()> {
    assert_eq!(run_python("examples/client.py")?, "w = [0.5, 1.0, 1.5, 2.0]\n");
    Ok(())
}

#[test]
fn malformed_and_oversized_requests_are_refused_and_change_nothing() -> Result<()> {
    assert_eq!(run_python("tests/pserver/bad_requests.py")?, "all refused\n");
    Ok(())
}
