//! Frames in, and files of predictions out.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use arrow_array::{ArrayRef, BooleanArray, Date32Array, Float64Array, RecordBatch, UInt64Array};
use oarlock_fit::{
    Cancel, Cancelled, Config, Data, DataOptions, ReadOptions, TrainedModel, WriteOptions, fit,
};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

/// More rows than one block has.
const ROWS: usize = 10_000;

fn frame() -> RecordBatch {
    let x = || (0..ROWS).map(|row| (row * 37 % 101) as f64 - 50.5);
    let columns: [(_, ArrayRef); 4] = [
        ("id", Arc::new(UInt64Array::from_iter_values((0..ROWS as u64).map(|row| u64::MAX - row)))),
        ("day", Arc::new(Date32Array::from_iter((0..ROWS as i32).map(|row| (row % 2 == 0).then_some(row))))),
        ("x", Arc::new(Float64Array::from_iter_values(x()))),
        ("label", Arc::new(BooleanArray::from_iter(x().map(|x| x > 0.0)))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn small_run() -> Result<(Config, DataOptions)> {
    let (mut config, mut data) = (Config::default(), DataOptions::default());
    (config.model.model, config.lr, config.epochs) = (Some("mlp:4".parse()?), Some(0.1), Some(20));
    (data.data, data.roles.ignore) = (Some(frame().slice(0, 202).into()), vec!["id,day".into()]);
    Ok((config, data))
}

fn model() -> Result<TrainedModel> {
    let (config, data) = small_run()?;
    Ok(fit(&config, &data, &mut (), &Cancel::new())?.model)
}

fn write(model: &mut TrainedModel, data: impl Into<Data>, keep: &str, out: &Path) -> Result<()> {
    let mut options = WriteOptions::default();
    options.keep = vec![keep.into()];
    model.write_predictions(data, &ReadOptions::default(), out, &options)
}

#[test]
fn kept_text_is_as_the_file_has_it_and_lines_up() -> Result<()> {
    let (folder, mut model) = (tempfile::tempdir()?, model()?);
    let (data, out) = (folder.path().join("in.csv"), folder.path().join("out.csv"));
    let rows = "007,-40\n# a comment\n\"a, \"\"b\"\"\nc\",40\n\n,\nid,x\n a ,-40\n=1+1,40\n-5,-40\n+49 30 123,40\nNA,-40\n";
    fs::write(&data, format!("id,x\n{rows}"))?;
    write(&mut model, &data, "id,x", &out)?;
    let mut file = csv::Reader::from_path(&out)?;
    assert_eq!(file.headers()?, vec!["id", "x", "prediction", "p_False", "p_True"]);
    let records = file.records().collect::<Result<Vec<_>, _>>()?;
    let ids: Vec<_> = records.iter().map(|record| &record[0]).collect();
    assert_eq!(ids, ["007", "a, \"b\"\nc", "", " a ", "'=1+1", "-5", "+49 30 123", "NA"]);
    assert!(
        records.iter().all(|record| record[1].is_empty() || (&record[1] == "40") == (&record[2] == "True"))
    );

    let error = write(&mut model, &data, "name", &out).unwrap_err();
    assert!(format!("{error:#}").contains("--keep: there is no column \"name\""), "{error:#}");
    let error = write(&mut model, &out, "prediction", &data).unwrap_err();
    assert!(format!("{error:#}").contains("have a column \"prediction\" too"), "{error:#}");
    Ok(())
}

#[test]
fn parquet_keeps_the_types_and_csv_has_the_same_values() -> Result<()> {
    let (folder, mut model, frame) = (tempfile::tempdir()?, model()?, frame());
    let [typed, text] = ["out.parquet", "out.csv"].map(|name| folder.path().join(name));
    write(&mut model, frame.clone(), "id..x", &typed)?;
    let found = ParquetRecordBatchReader::try_new(File::open(&typed)?, ROWS)?.next().unwrap()?;
    assert_eq!(found.columns()[..3], frame.columns()[..3]);
    let right =
        found["prediction"].as_boolean().iter().zip(frame["label"].as_boolean()).filter(|(a, b)| a == b);
    assert!(right.count() > ROWS * 9 / 10);

    write(&mut model, &typed, "day,id", &text)?;
    let records = csv::Reader::from_path(&text)?.into_records().collect::<Result<Vec<_>, _>>()?;
    assert_eq!([&records[2][0], &records[2][1], &records[3][0]], ["1970-01-03", "18446744073709551613", ""]);
    let probabilities = records.iter().map(|record| record[4].parse()).collect::<Result<Vec<f32>, _>>()?;
    assert_eq!(found["p_True"].as_primitive::<Float32Type>().values()[..], probabilities);
    Ok(())
}

#[test]
fn predicting_stops_when_it_is_cancelled() -> Result<()> {
    let (read, mut seen) = (ReadOptions::default(), 0);
    let outcome = model()?.predict(frame(), &read, |_| {
        seen += 1;
        read.cancel.cancel();
        Ok(())
    });
    assert!(outcome.is_err_and(|error| error.is::<Cancelled>()) && seen < ROWS / 2);
    Ok(())
}

#[test]
fn a_run_that_is_cancelled_while_it_reads_resumes_to_the_same_weights() -> Result<()> {
    let (mut config, mut data) = small_run()?;
    // So few rows at a time make every pass read the frame again.
    (config.epochs, config.validation, data.shuffle_rows) = (Some(2), Some(0.2), Some(50.try_into()?));
    let mut run = |config: &Config, cancelled_at: usize| {
        let (calls, cancel, frame) = (Arc::new(AtomicUsize::new(0)), Cancel::new(), frame().slice(0, 200));
        let (counter, canceller) = (calls.clone(), cancel.clone());
        data.data = Some(Data::frame_in_parts("X", 2, move |part| {
            if counter.fetch_add(1, Ordering::Relaxed) == cancelled_at {
                canceller.cancel();
            }
            Ok(frame.slice(part * 100, 100))
        })?);
        let weights = fit(config, &data, &mut (), &cancel)?.model.weights()?;
        let values = weights.iter().map(|(_, tensor)| Ok(tensor.as_slice::<f32>()?.to_vec()));
        anyhow::Ok((values.collect::<Result<Vec<_>>>()?, calls.load(Ordering::Relaxed)))
    };
    let (unbroken, calls) = run(&config, usize::MAX)?;
    let mut saved_steps = Vec::new();
    for cancelled_at in 0..calls {
        let folder = tempfile::tempdir()?;
        (config.run.out, config.run.resume) = (Some(folder.path().join("run")), true);
        if let Err(error) = run(&config, cancelled_at) {
            saved_steps.push(error.downcast::<Cancelled>()?.saved_step);
        }
        assert_eq!(run(&config, usize::MAX)?.0, unbroken, "{cancelled_at}");
    }
    // It was stopped before there was anything to save, and also while the rows were mixed.
    assert!(saved_steps.contains(&None) && saved_steps.contains(&Some(0)), "{saved_steps:?}");
    Ok(())
}
