//! The options of click models, their tables and their exports.

use std::path::PathBuf;

use oarlock_fit::config::*;

use super::convert::{arguments, choice};

arguments! {
    #[command(next_help_heading = "Click models")]
    CtrArguments => CtrOptions {
        /// Length of each key's embedx [default: 8]
        #[arg(long, value_name = "N")]
        embedding_width: Option<u16>,
        /// How the keys of one slot combine [default: sum]
        #[arg(long, value_parser = choice::<SlotPooling>())]
        pooling: Option<SlotPooling>,
        /// Give the network each slot's shows and click rate; only for a single epoch
        #[arg(long)]
        cvm: bool,
        /// Learning rate of the table's Adagrad [default: 0.05]
        #[arg(long, value_name = "X")]
        sparse_lr: Option<f64>,
        /// The score (clicks + 0.1 other shows) at which a key gets its embedx [default: 0]
        #[arg(long, value_name = "SCORE")]
        embedx_threshold: Option<f64>,
        /// What a day of --date multiplies shows and clicks by, at most 1 [default: 0.98]
        #[arg(long, value_name = "X")]
        table_decay: Option<f64>,
        /// Never hold more keys than this: the lowest scores are evicted
        #[arg(long, value_name = "N")]
        table_max_keys: Option<usize>,
    }

    #[command(next_help_heading = "Sparse table")]
    TableArguments => TableOptions {
        /// The data's day, as 2026-03-01, 20260301 or a day's number; each new day decays shows and clicks
        #[arg(long, value_name = "D")]
        date: Option<Date>,
        /// Accept a --date that is a year or more after the table's, or after today
        #[arg(long)]
        trust_date: bool,
        /// At the run's end, evict keys with a low score and keys long unseen
        #[arg(long)]
        shrink: bool,
        /// --shrink keeps a score (clicks + 0.1 other shows) from this [default: 0.8]
        #[arg(long, value_name = "SCORE")]
        shrink_score: Option<f64>,
        /// --shrink keeps a key unseen for up to this many days [default: 30]
        #[arg(long, value_name = "N")]
        shrink_days: Option<u32>,
        /// Rows whose keys make one working set, rounded up to whole updates [default: about a million keys]
        #[arg(long, value_name = "N")]
        pass_rows: Option<usize>,
        #[command(flatten)]
        storage: StorageArguments,
    }

    #[command(next_help_heading = "Sparse table")]
    StorageArguments => StorageOptions {
        /// Memory for the table's rows, such as 8GiB; the rest go to disk [default: no limit]
        #[arg(long, value_name = "SIZE", value_parser = parse_size)]
        table_memory: Option<u64>,
        /// Where those rows go while the command runs [default: the temporary folder]
        #[arg(long, value_name = "DIR")]
        table_folder: Option<PathBuf>,
    }

    SelectionArguments => ExportOptions {
        /// Replace the export in --out
        #[arg(long)]
        overwrite: bool,
        /// Only the keys that this run changed, to lay over the export of its --init-from run
        #[arg(long)]
        delta: bool,
        /// Leave out keys whose score (clicks + 0.1 other shows) is lower
        #[arg(long, value_name = "SCORE", default_value_t = ExportOptions::default().min_score)]
        min_score: f64,
        /// Leave out keys unseen for more days
        #[arg(long, value_name = "N")]
        max_unseen_days: Option<u32>,
        #[command(flatten)]
        storage: StorageArguments,
    }
}
