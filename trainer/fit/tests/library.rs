//! The trainer as a Rust program calls it.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use oarlock_fit::config::{Interval, Places};
use oarlock_fit::{
    Cancel, Cancelled, Config, DataOptions, Evaluation, Observer, Prediction, Progress, ReadOptions, Start,
    Summary, TrainedModel, UsageError, fit,
};

/// Forty rows, whose class is the sign of the first column. An epoch is four updates, and there are three.
fn small_run(folder: &Path) -> Result<(Config, DataOptions)> {
    let mut table = String::from("a,b,label\n");
    for row in 0..40 {
        writeln!(
            table,
            "{},{},{}",
            f64::from(row) - 19.5,
            f64::from(row % 7) / 3.0,
            ["low", "high"][row as usize / 20]
        )?;
    }
    let path = folder.join("rows.csv");
    std::fs::write(&path, table)?;
    let mut config = Config::default();
    config.model.model = Some("mlp:8".parse()?);
    config.places.places = Some(Places::Cpu(2));
    (config.batch, config.epochs, config.lr) = (Some(10), Some(3), Some(0.05));
    let mut data = DataOptions::default();
    (data.data, data.eval_data) = (Some(path.clone().into()), Some(path.into()));
    Ok((config, data))
}

/// Writes down what it hears, and may cancel or fail after an update.
#[derive(Default)]
struct Diary {
    events: Vec<String>,
    cancel: Cancel,
    cancels_at: Option<usize>,
    fails_at: Option<usize>,
}

impl Observer for Diary {
    fn started(&mut self, start: &Start) -> Result<()> {
        self.events.push(format!("start of {}", start.total_steps));
        Ok(())
    }

    fn updated(&mut self, progress: &Progress) -> Result<()> {
        self.events.push(format!("{}.{}", progress.epoch, progress.step));
        if self.cancels_at == Some(progress.step) {
            self.cancel.cancel();
        }
        if self.fails_at == Some(progress.step) {
            bail!("the observer has had enough");
        }
        Ok(())
    }

    fn evaluated(&mut self, evaluation: &Evaluation) -> Result<()> {
        self.events.push(format!("scores {}", evaluation.epoch));
        Ok(())
    }

    fn stopped(&mut self) {
        self.events.push("stop".into());
    }

    fn finished(&mut self, _: &Summary) -> Result<()> {
        self.events.push("finish".into());
        Ok(())
    }
}

fn weight_bytes(model: &TrainedModel) -> Result<Vec<u8>> {
    Ok(model.weights()?.iter().flat_map(|(_, tensor)| tensor.as_bytes()).copied().collect())
}

#[test]
fn the_observer_hears_of_everything_in_order() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (mut config, data) = small_run(folder.path())?;
    (config.epochs, config.eval_each_epoch) = (Some(2), true);
    let mut diary = Diary::default();
    fit(&config, &data, &mut diary, &Cancel::new())?;
    let expected = "start of 8, 1.1, 1.2, 1.3, 1.4, scores 1, 2.5, 2.6, 2.7, 2.8, scores 2, stop, finish";
    assert_eq!(diary.events.join(", "), expected);

    let mut diary = Diary { fails_at: Some(2), ..Diary::default() };
    let error = fit(&config, &data, &mut diary, &Cancel::new()).err().unwrap();
    assert_eq!(error.to_string(), "the observer has had enough");
    assert_eq!(diary.events.join(", "), "start of 8, 1.1, 1.2, stop");
    Ok(())
}

#[test]
fn a_cancelled_run_resumes_to_the_unbroken_one() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (mut config, data) = small_run(folder.path())?;
    let unbroken = fit(&config, &data, &mut (), &Cancel::new())?;

    let cancelled = |config: &Config| {
        let cancel = Cancel::new();
        let mut diary = Diary { cancel: cancel.clone(), cancels_at: Some(5), ..Diary::default() };
        fit(config, &data, &mut diary, &cancel).err().unwrap().downcast::<Cancelled>()
    };
    assert_eq!(cancelled(&config)?.saved_step, None);
    (config.run.out, config.run.resume) = (Some(folder.path().join("run")), true);
    // Update 6 is under way when the observer hears of update 5.
    assert_eq!(cancelled(&config)?.saved_step, Some(6));

    let mut diary = Diary::default();
    let resumed = fit(&config, &data, &mut diary, &Cancel::new())?;
    assert_eq!(diary.events[1], "2.7");
    assert_eq!(weight_bytes(&resumed.model)?, weight_bytes(&unbroken.model)?);
    Ok(())
}

#[test]
fn a_model_predicts_alike_from_memory_and_from_its_folder() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let ((mut config, data), run) = (small_run(folder.path())?, folder.path().join("run"));
    config.run.out = Some(run.clone());
    let fitted = fit(&config, &data, &mut (), &Cancel::new())?;
    let opened = TrainedModel::open(&run, &config.places, &config.table.storage)?;

    let (rows, read) = (data.data.unwrap(), ReadOptions::default());
    let mut all = Vec::new();
    for mut model in [fitted.model, opened] {
        let mut verdicts = Vec::new();
        model.predict(&rows, &read, |prediction| {
            let Prediction::Class { index, probabilities } = prediction else { bail!("expected a class") };
            verdicts.push((index, probabilities.to_vec()));
            Ok(())
        })?;
        assert_eq!([0, 39].map(|row| model.classes()[verdicts[row].0]), ["low", "high"]);
        assert_eq!(
            model.evaluate(&rows, &read)?.eval.unwrap().loss,
            fitted.summary.eval.as_ref().unwrap().loss
        );
        all.push(verdicts);
    }
    assert_eq!(all[0], all[1]);
    Ok(())
}

#[test]
fn senseless_options_are_refused_by_name() {
    type Change = fn(&mut Config);
    let cases: &[(&str, Change)] = &[
        ("--lr", |it| it.lr = Some(f64::NAN)),
        ("--momentum", |it| it.momentum = Some(0.9)),
        ("--weight-decay", |it| it.weight_decay = Some(1e300)),
        ("--clip-norm", |it| it.clip_norm = Some(0.0)),
        ("--batch", |it| it.batch = Some(0)),
        ("--merge-steps", |it| it.merge_steps = 0),
        ("--epochs", |it| it.epochs = Some(0)),
        ("--bucket-bytes", |it| (it.no_fuse, it.bucket_bytes) = (true, Some(8))),
        ("--dgc", |it| it.dgc = Some(1.0)),
        ("--dgc-ramp-steps", |it| it.dgc_ramp_steps = 5),
        ("--init-from", |it| (it.model.init, it.model.init_from) = (Some("a".into()), Some("b".into()))),
        ("--embedding-width", |it| it.model.ctr.embedding_width = Some(u16::MAX)),
        ("--table-decay", |it| it.model.ctr.table_decay = Some(1.5)),
        ("--table-max-keys", |it| it.model.ctr.table_max_keys = Some(0)),
        ("--table-memory", |it| it.table.storage.table_memory = Some(0)),
        ("--pass-rows", |it| it.table.pass_rows = Some(0)),
        ("--shrink-days", |it| it.table.shrink_days = Some(3)),
        ("--lr-step-every", |it| it.schedule.lr_step_every = Some(0)),
        ("--places", |it| it.places.places = Some(Places::Cpu(0))),
        ("--places", |it| it.places.places = Some(Places::Cuda(Vec::new()))),
        ("--threads", |it| it.places.threads = Some(0)),
        ("--servers", |it| it.servers.servers = vec!["nowhere".into()]),
        ("--geo-steps", |it| it.servers.geo_steps = Some(0)),
        ("--timeout", |it| it.ranks.timeout = -1.0),
        ("--resume", |it| it.run.resume = true),
        ("--keep-checkpoints", |it| it.run.keep_checkpoints = 0),
        ("--checkpoint-every: ", |it| it.run.checkpoint_every = Some(Interval::Steps(0))),
        ("--checkpoint-every: ", |it| it.run.checkpoint_every = Some(Interval::Time(Duration::ZERO))),
    ];
    for (option, change) in cases {
        let mut config = Config::default();
        change(&mut config);
        let error = fit(&config, &DataOptions::default(), &mut (), &Cancel::new()).err().expect(option);
        assert!(error.is::<UsageError>() && error.to_string().contains(option), "{option}: {error:#}");
    }
}
