//! The options of `train` and `graph`, but for those of the data and the places. Other commands share those of
//! the sparse table.

use std::path::PathBuf;

use oarlock_fit::config::*;

use super::convert::{arguments, choice};
use super::places::{PlaceArguments, RankArguments, ServerArguments};

arguments! {
    TrainingArguments => Config {
        #[command(flatten)]
        model: ModelArguments,
        #[command(flatten)]
        table: TableArguments,

        /// As torch.optim defines it [default: adam; for tabular adamw]
        #[arg(long, value_parser = choice::<OptimizerChoice>(), help_heading = "Training")]
        optimizer: Option<OptimizerChoice>,
        /// Learning rate [default: 0.01 for adagrad, else 0.001; tabular has its own]
        #[arg(long, help_heading = "Training")]
        lr: Option<f64>,
        /// For sgd only [default: 0]
        #[arg(long, help_heading = "Training")]
        momentum: Option<f64>,
        /// L2 penalty, or decoupled decay for adamw [default: 0.01 for adamw, else 0; tabular has its own]
        #[arg(long, help_heading = "Training")]
        weight_decay: Option<f64>,
        /// Scale the gradient down to this norm when it is larger
        #[arg(long, help_heading = "Training")]
        clip_norm: Option<f64>,
        /// bf16 rounds the factors of matrix products, which is faster where the processor has it
        #[arg(long, value_parser = choice::<PrecisionChoice>(), help_heading = "Training")]
        #[arg(default_value_t = Config::default().precision)]
        precision: PrecisionChoice,
        /// Rows per batch, over all places and ranks [default: 64; for ctr 256, or less on small data; for tabular by the rows]
        #[arg(long, value_name = "N", help_heading = "Training")]
        batch: Option<usize>,
        /// Merge the gradients of K batches into each update
        #[arg(long, value_name = "K", default_value_t = Config::default().merge_steps)]
        #[arg(help_heading = "Training")]
        merge_steps: u32,
        /// Passes over the data [default: 20; for ctr 1; for tabular by the rows; or as many as --steps needs]
        #[arg(long, value_name = "N", help_heading = "Training")]
        epochs: Option<usize>,
        /// Stop after this many updates
        #[arg(long, value_name = "N", help_heading = "Training")]
        steps: Option<usize>,
        /// Hold out this share of the rows, and keep the weights that score best on them [default: 0; each
        /// network of tabular holds out its own rows]
        #[arg(long, value_name = "SHARE", help_heading = "Training")]
        validation: Option<f64>,
        /// Stop after this many evaluations of the held-out rows without gain
        #[arg(long, value_name = "N", help_heading = "Training")]
        patience: Option<usize>,
        /// Decides the starting weights and the order of the rows
        #[arg(long, value_name = "N", default_value_t = Config::default().seed, help_heading = "Training")]
        seed: u64,
        /// Keep the rows in file order
        #[arg(long, help_heading = "Training")]
        no_shuffle: bool,
        /// What to do with an update whose gradient is NaN or infinite
        #[arg(long, value_parser = choice::<NonFiniteChoice>(), value_name = "ACTION")]
        #[arg(help_heading = "Training")]
        #[arg(default_value_t = Config::default().on_non_finite)]
        on_non_finite: NonFiniteChoice,

        #[command(flatten)]
        schedule: ScheduleArguments,

        #[command(flatten)]
        places: PlaceArguments,
        /// How the places' gradients meet
        #[arg(long, value_parser = choice::<StrategyChoice>())]
        #[arg(default_value_t = Config::default().strategy, help_heading = "Places")]
        strategy: StrategyChoice,
        /// One collective per gradient instead of one per bucket
        #[arg(long, help_heading = "Places")]
        no_fuse: bool,
        /// Size of a bucket of fused gradients [default: 4 MiB]
        #[arg(long, value_name = "N", help_heading = "Places")]
        bucket_bytes: Option<usize>,
        /// Hold back this share of each large gradient, such as 0.999, until it has grown; needs sgd
        #[arg(long, value_name = "SPARSITY", help_heading = "Compression")]
        dgc: Option<f64>,
        /// Hold nothing back in the first N updates
        #[arg(long, value_name = "N", default_value_t = Config::default().dgc_dense_steps)]
        #[arg(requires = "dgc", help_heading = "Compression")]
        dgc_dense_steps: u32,
        /// Then reach the sparsity over N updates
        #[arg(long, value_name = "N", default_value_t = Config::default().dgc_ramp_steps)]
        #[arg(requires = "dgc", help_heading = "Compression")]
        dgc_ramp_steps: u32,

        #[command(flatten)]
        servers: ServerArguments,
        #[command(flatten)]
        run: RunArguments,
        #[command(flatten)]
        ranks: RankArguments,
        #[command(flatten)]
        trace: TraceArguments,
    }

    #[command(next_help_heading = "Model")]
    ModelArguments => ModelOptions {
        /// tabular, mlp or ctr, perhaps with hidden widths as in mlp:256,128, or FILE.onnx [default: tabular
        /// for a table; else, or with the options of click models, ctr if there are sparse columns and mlp if not]
        #[arg(long, value_name = "M")]
        model: Option<ModelChoice>,
        /// Starting weights, named and laid out as torch.nn.Sequential does, or as an ONNX model's
        /// initializers [default: Glorot-uniform, or the ONNX file's]
        #[arg(long, value_name = "FILE.safetensors")]
        init: Option<PathBuf>,
        /// Continue a finished run's model on new data: weights, optimizer, table, columns and scaling
        #[arg(long, value_name = "RUN")]
        init_from: Option<PathBuf>,
        /// Initializers of an ONNX model that are not to train; NAME* stands for all that start so
        #[arg(long, value_name = "NAMES", value_delimiter = ',')]
        freeze: Vec<String>,
        /// Mean over rows [default: own for an ONNX model with an output called loss; mse for amounts; bce for a tabular or ctr model of two classes and an
        /// ONNX model with one output; else cross-entropy]
        #[arg(long, value_parser = choice::<Loss>())]
        loss: Option<Loss>,
        /// The share of negative rows that the data kept; eval, predict and exports give true probabilities
        #[arg(long, value_name = "R")]
        negative_rate: Option<f64>,
        #[command(flatten)]
        ctr: CtrArguments,
    }

    #[command(next_help_heading = "Rate schedule")]
    ScheduleArguments => ScheduleOptions {
        /// How the learning rate falls from --lr, after any warm-up [default: constant; for tabular cycles]
        #[arg(long, value_parser = choice::<ScheduleChoice>(), value_name = "KIND")]
        lr_schedule: Option<ScheduleChoice>,
        /// Rise evenly to --lr over the first N updates
        #[arg(long, value_name = "N", default_value_t = ScheduleOptions::default().warmup_steps)]
        warmup_steps: usize,
        /// For step: multiply the rate by --lr-gamma every N updates
        #[arg(long, value_name = "N")]
        lr_step_every: Option<usize>,
        /// For step: the factor, at most 1 [default: 0.1]
        #[arg(long, value_name = "X")]
        lr_gamma: Option<f64>,
        /// For cosine: the rate to fall to [default: 0]
        #[arg(long, value_name = "X")]
        lr_min: Option<f64>,
        /// For cosine: updates from the warm-up's end to --lr-min [default: the rest of --epochs]
        #[arg(long, value_name = "N")]
        decay_steps: Option<usize>,
    }

    #[command(next_help_heading = "Saving")]
    RunArguments => RunOptions {
        /// Folder for the weights, the losses, the checkpoints and the model's description
        #[arg(long, value_name = "RUN")]
        out: Option<PathBuf>,
        /// Replace the run in --out: its checkpoints once this one has one, the rest once it has finished
        #[arg(long)]
        overwrite: bool,
        /// Go on from the newest checkpoint in --out, or start afresh if it has none yet
        #[arg(long)]
        resume: bool,
        /// Checkpoint every N updates, or after a time such as 90s, 10m or 2h [default: only at the end,
        /// and on Ctrl-C, SIGTERM or SIGHUP]
        #[arg(long, value_name = "N")]
        checkpoint_every: Option<Interval>,
        /// How many of the newest checkpoints to keep
        #[arg(long, value_name = "N", default_value_t = RunOptions::default().keep_checkpoints)]
        #[arg(requires = "out")]
        keep_checkpoints: usize,
    }

    #[command(next_help_heading = "Timing")]
    TraceArguments => TraceOptions {
        /// Write a timeline for Perfetto; rank N > 0 writes FILE.rankN.json
        #[arg(long, value_name = "FILE.json")]
        trace: Option<PathBuf>,
        /// Print the time per op, in communication and in waiting
        #[arg(long)]
        profile: bool,
    }
}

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
