//! Drawing the multi-device graph of a training step.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use oarlock_data::DataOptions;
use oarlock_messages::{ensure_usage, note};

use crate::config::Config;
use crate::disk::{Written, output};
use crate::ranks::Ranks;
use crate::run_folder;
use crate::training::{Found, Plan, Trainer};

/// Writes the graph of the step that [`fit`](crate::fit) would run, and reaches no rank or server for it.
///
/// The name's extension chooses DOT (`.dot`), the text form (`.txt`) or a picture (`.svg`, which needs Graphviz).
pub fn draw(config: &Config, data: &DataOptions, out: &Path) -> Result<()> {
    config.check(data)?;
    let extension = out.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    // The name of a pipe says nothing of a format, so it gets DOT.
    ensure_usage!(
        ["dot", "txt", "svg"].contains(&extension.as_str()) || output::is_stream(out),
        "--out {}: expected a name that ends in .dot, .txt or .svg",
        out.display()
    );
    let earlier_run = config.model.init_from.as_deref().map(run_folder::files).unwrap_or_default();
    output::check_apart("--out", out, config.inputs(data).iter().chain(&earlier_run))?;

    let ranks = Ranks::for_drawing(&config.servers)?;
    let (trainer, _) = Trainer::compile(Plan::new(config, data, &ranks, Found::default())?, config, &ranks)?;
    let graph = trainer.step.fused_graph(&trainer.runtime, trainer.recipe.batch)?;
    let contents = match extension.as_str() {
        "txt" => graph.to_string().into_bytes(),
        "svg" => render_svg(&graph.to_dot())?,
        _ => graph.to_dot().into_bytes(),
    };
    if output::write(out, |file| Ok(file.write_all(&contents)?))? == Written::All {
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
