//! Generates the protocol's messages and the server's routing.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["pserver.proto"], ["proto"])?;
    let builder = tonic_prost_build::configure().build_client(false).bytes(".").disable_comments(["."]);
    Ok(builder.compile_fds(files)?)
}
