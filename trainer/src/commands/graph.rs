//! `oarlock graph`

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::cli::TrainArguments;
use crate::console::{ensure_usage, note};
use crate::output_file::{self, Written};
use crate::ranks::Ranks;
use crate::run_folder;
use crate::trainer::Trainer;

pub fn graph(arguments: &TrainArguments) -> Result<()> {
    let (out, options) = (arguments.run.out.as_ref().context("--out is needed")?, &arguments.training);
    options.check()?;
    let extension = out.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    // The name of a pipe says nothing of a format, so it gets DOT.
    ensure_usage!(
        ["dot", "txt", "svg"].contains(&extension.as_str()) || output_file::is_stream(out),
        "--out {}: expected a name that ends in .dot, .txt or .svg",
        out.display()
    );
    let inputs = [&options.data.data, &options.data.eval_data, &options.model.init];
    let earlier_run = options.model.init_from.as_deref().map(run_folder::files).unwrap_or_default();
    output_file::check_apart(
        out,
        inputs.into_iter().flatten().chain(options.model.onnx_file()).chain(&earlier_run),
    )?;

    let ranks = Ranks::for_drawing(options)?;
    let (trainer, ..) = Trainer::prepare(options, &ranks, None)?;
    let graph = trainer.step.graph();
    let contents = match extension.as_str() {
        "txt" => graph.to_string().into_bytes(),
        "svg" => render_svg(&graph.to_dot())?,
        _ => graph.to_dot().into_bytes(),
    };
    if output_file::write(out, |file| Ok(file.write_all(&contents)?))? == Written::All {
        note(format_args!("Wrote {}", out.display()));
    }
    Ok(())
}

fn render_svg(dot: &str) -> Result<Vec<u8>> {
    let mut graphviz =
        (Command::new("dot").arg("-Tsvg").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn())
            .context("cannot start Graphviz's `dot`: install Graphviz, or write a .dot file instead")?;
    // It reads the whole graph before it writes, so neither pipe can fill while the other waits.
    let sent = graphviz.stdin.take().context("Graphviz has no input")?.write_all(dot.as_bytes());
    let output = graphviz.wait_with_output()?;
    ensure!(output.status.success(), "Graphviz failed ({})", output.status);
    sent.context("cannot send the graph to Graphviz")?;
    Ok(output.stdout)
}
