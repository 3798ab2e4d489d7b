//! The run's settings and totals, in words.

use std::fmt::{self, Formatter};

use super::page::Page;
use super::text::{counted, escaped, name, number, number_to, whole_number};
use crate::model::Architecture;
use crate::settings::date_of;
use crate::sparse::calendar;

const LONGEST_COMMAND: usize = 2000;

/// The settings that are worth showing, and what each is called. The rate's schedule has its own chart.
const SETTINGS: &[(&str, &str)] = &[
    ("--loss", "Loss"),
    ("--optimizer", "Optimizer"),
    ("--lr", "Learning rate"),
    ("--momentum", "Momentum"),
    ("--weight-decay", "Weight decay"),
    ("--clip-norm", "Largest norm of a gradient"),
    ("--precision", "Precision"),
    ("--batch times --merge-steps", "Rows in an update"),
    ("--validation", "Held out"),
    ("--patience", "Evaluations without gain before a stop"),
    ("--negative-rate", "Share of the negative rows in the data"),
    ("--seed", "Seed"),
    ("--no-shuffle", "Rows in the file's order"),
    ("--dgc", "Sparsity of the exchanged gradients"),
    ("--embedding-width", "Width of an embedding"),
    ("--pooling", "Pooling"),
    ("--cvm", "Counts of shows and clicks as inputs"),
    ("--sparse-lr", "Learning rate of the table"),
    ("--embedx-threshold", "Score at which a key gets an embedding"),
    ("--table-decay", "Daily decay of the table's counts"),
    ("--table-max-keys", "Most keys in the table"),
];

impl Page<'_> {
    pub(super) fn write_details(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let settings = &self.description.settings;
        let setting = |&(option, title): &(&str, &'static str)| {
            let value = match settings.get(option)?.as_str() {
                "given" => "yes",
                "mse" => "squared error",
                "bce" => "binary cross-entropy",
                value => value,
            };
            Some((title, name(value).to_string()))
        };
        table(f, "Run", self.facts().into_iter().filter_map(|(title, value)| Some((title, value?))))?;
        table(f, "Settings", SETTINGS.iter().filter_map(setting))
    }

    fn facts(&self) -> [(&'static str, Option<String>); 10] {
        let (model, totals) = (&self.description.model, self.findings.summary.training.as_ref());
        let kind = match &model.architecture {
            Architecture::Mlp { hidden } => format!("A network with {}", layers(&hidden.0)),
            Architecture::Ctr(ctr) => format!("A click model with {}", layers(&ctr.hidden.0)),
            Architecture::Tabular(it) => {
                format!("{}, each with {}", counted(it.members, "network"), layers(&it.hidden.0))
            }
            Architecture::Onnx(_) => "Imported from ONNX".into(),
        };
        let skipped =
            totals.map(|it| it.skipped_non_finite + it.skipped_weightless).filter(|&count| count > 0);
        let time = totals.filter(|totals| totals.steps > 0).map(|totals| {
            format!(
                "{} s, at {} rows a second",
                number_to(totals.seconds, 2),
                number(totals.samples_per_second)
            )
        });
        let command = format!("<code>{}</code>", escaped(self.command, LONGEST_COMMAND));
        [
            ("Model", Some(kind)),
            ("Parameters", Some(whole_number(model.parameter_count() as u64))),
            ("Keys in the table", self.findings.summary.table.as_ref().map(|table| whole_number(table.keys))),
            ("Date of the data", date_of(&self.description.settings).map(|day| calendar(day).to_string())),
            ("Started from", self.description.started_from.as_ref().map(|_| "Earlier weights".into())),
            ("Updates", totals.map(|totals| whole_number(totals.steps as u64))),
            ("Skipped updates", skipped.map(|count| whole_number(count as u64))),
            ("Training time", time),
            ("Last command", (!self.command.is_empty()).then_some(command)),
            ("Oarlock's version", Some(env!("CARGO_PKG_VERSION").into())),
        ]
    }
}

fn layers(widths: &[usize]) -> String {
    match widths {
        [] => "no hidden layer".into(),
        [width] => format!("a hidden layer of {width}"),
        _ => format!(
            "hidden layers of {}",
            name(&Vec::from_iter(widths.iter().map(usize::to_string)).join(", "))
        ),
    }
}

fn table(
    f: &mut Formatter<'_>,
    title: &str,
    rows: impl Iterator<Item = (&'static str, String)>,
) -> fmt::Result {
    writeln!(f, "<section><h3>{title}</h3><table>")?;
    for (title, value) in rows {
        writeln!(f, r#"<tr><th scope="row">{title}</th><td>{value}</td></tr>"#)?;
    }
    writeln!(f, "</table></section>")
}
