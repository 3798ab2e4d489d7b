//! Parquet files and frames in memory give the rows that the same table gives as text.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::types::{Float32Type, Int8Type, Int64Type};
use arrow_array::*;
use half::f16;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::*;
use crate::{Data, InputType, Loss, ModelEnds, NamedInput, ReadOptions};

const ROWS: usize = 60;

fn batch(columns: Vec<(&str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, it)| (name, it, true))).unwrap()
}

pub(super) fn parquet(batch: &RecordBatch, properties: WriterProperties) -> Vec<u8> {
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

fn file(batch: &RecordBatch) -> Sample {
    Sample::new(parquet(batch, WriterProperties::default()))
}

fn each<T, A: Array + FromIterator<T> + 'static>(value: impl Fn(i64) -> T) -> ArrayRef {
    Arc::new((0..ROWS as i64).map(value).collect::<A>())
}

fn labels() -> (&'static str, ArrayRef) {
    ("label", each::<_, Int8Array>(|row| Some(row as i8 % 2)))
}

/// A column of most types, with gaps, and the same table as text.
pub(super) fn customers() -> (RecordBatch, String) {
    let known = |row: i64| (row % 7 != 3).then_some(row);
    let plan = |row: i64| ["basic", "plus", "pro"][row as usize % 3];
    let moments =
        TimestampMillisecondArray::from_iter((0..ROWS as i64).map(|row| Some(known(row)? * 60_000 + 500)));
    let cents =
        Decimal128Array::from_iter((0..ROWS as i64).map(|row| Some(i128::from(known(row)?) * 100 + 25)));
    let frame = batch(vec![
        ("size", each::<_, Float64Array>(|row| Some(known(row).map_or(f64::NAN, |row| row as f64 + 0.1)))),
        ("half", each::<_, Float16Array>(|row| Some(f16::from_f32(known(row)? as f32 + 0.5)))),
        ("visits", each::<_, Int32Array>(|row| Some(known(row)? as i32 % 9))),
        ("user_id", each::<_, UInt64Array>(|row| Some(u64::MAX - known(row)? as u64 % 5))),
        ("plan", each::<_, DictionaryArray<Int8Type>>(|row| known(row).map(plan))),
        ("town", each::<_, StringViewArray>(|row| known(row).map(|row| format!("town {}", row % 4)))),
        ("member", each::<_, BooleanArray>(|row| Some(known(row)? % 4 == 0))),
        ("day", each::<_, Date32Array>(|row| Some(known(row)? as i32 % 28))),
        ("at", Arc::new(moments.with_timezone("+01:00"))),
        ("opens", each::<_, Time64MicrosecondArray>(|row| Some(known(row)? % 5 * 3_600_000_000))),
        ("price", Arc::new(cents.with_precision_and_scale(9, 2).unwrap())),
        labels(),
    ]);
    let line = |row: i64| match known(row) {
        None => format!(",,,,,,,,,,,{}\n", row % 2),
        Some(_) => format!(
            "{row}.1,{row}.5,{},{},{},town {},{},1970-01-{:02},1970-01-01 01:{row:02}:00.5+01:00,0{}:00:00,{row}.25,{}\n",
            row % 9,
            u64::MAX - row as u64 % 5,
            plan(row),
            row % 4,
            row % 4 == 0,
            row % 28 + 1,
            row % 5,
            row % 2
        ),
    };
    let header = "size,half,visits,user_id,plan,town,member,day,at,opens,price,label\n".to_owned();
    (frame, (0..ROWS as i64).map(line).fold(header, |text, line| text + &line))
}

#[test]
fn a_frame_gives_the_rows_of_its_text() {
    let (frame, text) = customers();
    let text = Sample::new(text);
    let codecs = ["uncompressed", "snappy", "zstd(1)", "gzip(1)", "lz4_raw", "brotli(1)"];
    let packed = |codec: &str| {
        let properties = WriterProperties::builder().set_compression(codec.parse::<Compression>().unwrap());
        parquet(&frame, properties.set_max_row_group_row_count(Some(25)).build())
    };
    let files: Vec<_> =
        codecs.map(packed).into_iter().chain([gzip(packed("snappy"))]).map(Sample::new).collect();
    let parts =
        Data::frame("X", vec![frame.slice(0, 0), frame.slice(0, 11), frame.slice(11, ROWS - 11)]).unwrap();
    for (wanted, words, kept_bytes) in
        [(Wanted::Tabular, "", 1 << 20), (Wanted::Ctr, "--weight label --label plan", 0)]
    {
        tune(700, 2, kept_bytes);
        let expected = crate::load_for_training(&text.options(words), None, wanted).unwrap();
        for data in files.iter().map(|file| file.path().into()).chain([parts.clone()]) {
            let options = DataOptions { data: Some(data.clone()), ..text.options(words) };
            let found = crate::load_for_training(&options, None, wanted).unwrap();
            assert_eq!(rows(&found.train, 8), rows(&expected.train, 8));
            assert_eq!(rows(&text.load(&found.schema, "", true).unwrap(), 8), rows(&expected.train, 8));
            let crossed = crate::load(&expected.schema, &data, &options.read, true).unwrap();
            assert_eq!(crossed.digest(), expected.train.digest());
        }
    }
}

#[test]
fn a_duration_is_seconds_in_both_forms() {
    let waits = Arc::new(DurationMillisecondArray::from(vec![90_000_500, -1000]));
    let data =
        file(&batch(vec![("wait", waits), ("label", labels().1.slice(0, 2))])).train("--scale none").unwrap();
    let expected = [row(0.0, &[90_000.5], &[]), row(1.0, &[-1.0], &[])];
    assert_eq!(rows(&data.train, 2), expected);
    let text = "wait,label\n1 days 01:00:00.500000,0\n-1 days +23:59:59,1\n";
    assert_eq!(read_as(&data.schema, text, "", true), expected);
}

#[test]
fn types_decide_the_parts() {
    let codes = DictionaryArray::new(
        Int8Array::from_iter_values((0..ROWS as i8).map(|row| row % 3)),
        each::<_, Int64Array>(Some),
    );
    let frame = batch(vec![
        ("digits", each::<_, StringArray>(|row| Some((row % 5).to_string()))),
        ("codes", Arc::new(codes)),
        ("shop_id", each::<_, Int64Array>(|row| Some(row % 5))),
        ("store", each::<_, Float32Array>(|row| Some((row % 5) as f32))),
        ("nothing", Arc::new(NullArray::new(ROWS))),
        ("y", labels().1),
        ("customer", each::<_, Int64Array>(|row| Some(row % 9))),
    ]);
    let pandas = HashMap::from([("pandas".to_owned(), r#"{"index_columns": ["customer"]}"#.to_owned())]);
    let schema = frame.schema().as_ref().clone().with_metadata(pandas);
    let schema = file(&frame.with_schema(schema.into()).unwrap()).train("").unwrap().schema;
    assert_eq!(schema.slot_names(), ["digits", "codes", "shop_id"]);
    assert_eq!(
        (schema.dense_names(), schema.label_name()),
        (vec!["store".into(), "nothing".into()], Some("y"))
    );
    let dated = batch(vec![("store", each::<_, Date32Array>(|_| Some(0))), labels()]);
    let schema = Sample::new("store,label\n1.5,0\n2,1\n").train("").unwrap().schema;
    assert_says(file(&dated).load(&schema, "", true), &["row 1, column \"store\"", "1970-01-01"]);
}

#[test]
fn lists_are_keys_or_the_numbers_of_an_input() {
    let tags = ListArray::from_iter_primitive::<Int64Type, _, _>([
        Some(vec![Some(7), None, Some(8)]),
        None,
        Some(vec![]),
    ]);
    let pairs = [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]].map(|pair| Some(pair.map(Some)));
    let pairs = FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(pairs, 2);
    let sample = file(&batch(vec![
        ("tags", Arc::new(tags)),
        ("x", Arc::new(pairs)),
        ("label", labels().1.slice(0, 3)),
    ]));
    assert_says(sample.train(""), &["\"x\"", "lists of fractions", "--ignore"]);
    let data = sample.train("--ignore x").unwrap();
    let expected = [
        row(0.0, &[], &[&[key("tags", "7"), key("tags", "8")]]),
        row(1.0, &[], &[&[]]),
        row(0.0, &[], &[&[]]),
    ];
    assert_eq!(rows(&data.train, 2), expected);
    let text = "tags,label\n7|8,0\n,1\n,0\n";
    assert_eq!(read_as(&data.schema, text, "--list-separator |", true), expected);
    assert_says(Sample::new(text).load(&data.schema, "", true), &["line 2", "--list-separator"]);

    let open = |width| {
        let inputs = &[NamedInput { name: "x".into(), dtype: InputType::Float32, dims: vec![width] }];
        crate::load_for_network(
            &sample.options(""),
            Loss::Bce,
            ModelEnds { inputs, id_features: &[], outputs: 1 },
        )
    };
    let numbers = open(2).unwrap().train.whole().unwrap().unscaled;
    assert_eq!(numbers, [1f32, 2.0, 3.0, 4.0, 5.0, 6.0].map(|number| u64::from(number.to_bits())));
    assert_says(open(3), &["row 1", "3 values", "a list of 2"]);
}

#[test]
fn what_cannot_be_read_is_named_and_can_be_left_out() {
    let nested = StructArray::from(batch(vec![labels()]));
    let blobs = each::<_, BinaryArray>(|row| Some([0xff, row as u8 % 3]));
    let x = each::<_, Float64Array>(|row| Some(row as f64));
    let sample = file(&batch(vec![("nested", Arc::new(nested)), ("blob", blobs), ("x", x), labels()]));
    assert_says(sample.train(""), &["\"nested\"", "a struct", "--ignore"]);
    assert_says(sample.train("--ignore nested"), &["\"blob\"", "binary data", "--ignore"]);
    assert_eq!(sample.train("--ignore nested,blob").unwrap().train.rows(), ROWS);
}

#[test]
fn partitions_become_columns() {
    let (folder, frame) = (TempDir::new().unwrap(), batch(vec![("y", labels().1.slice(0, 2))]));
    let write = |name: &str, bytes: &[u8]| {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, bytes)).unwrap();
    };
    for name in [
        "town=S%C3%A3o%2FP/n=1/part-0",
        "town=__HIVE_DEFAULT_PARTITION__/n=2/part-0.parquet",
        "_temporary/part-1",
    ] {
        write(name, &parquet(&frame, WriterProperties::default()));
    }
    write("_SUCCESS", b"");
    let options = DataOptions {
        data: Some(folder.path().into()),
        scale: Some(crate::Scale::None),
        ..Default::default()
    };
    let open = || crate::load_for_training(&options, None, Wanted::ByData);
    let town = [key("town", "São/P")];
    let expected = [
        row(0.0, &[1.0], &[&town]),
        row(1.0, &[1.0], &[&town]),
        row(0.0, &[2.0], &[&[]]),
        row(1.0, &[2.0], &[&[]]),
    ];
    assert_eq!(rows(&open().unwrap().train, 3), expected);
    write("_delta_log/0.json", b"{}");
    assert_says(open(), &["_delta_log"]);
}

#[test]
fn tensors_in_memory_are_read_as_a_file_of_them() {
    let bytes = |values: &[f32]| bytemuck::cast_slice::<_, u8>(values).to_vec();
    let tensors = |shape| {
        vec![
            ("x".into(), "F32", shape, bytes(&[1.0, 2.0, 3.0, 4.0])),
            ("label".into(), "U8", vec![2], vec![1, 0]),
        ]
    };
    let options =
        DataOptions { data: Some(Data::tensors("data", tensors(vec![2, 2])).unwrap()), ..Default::default() };
    let data = crate::load_for_training(&options, None, Wanted::Mlp).unwrap();
    assert_eq!(rows(&data.train, 1), [row(1.0, &[1.0, 2.0], &[]), row(0.0, &[3.0, 4.0], &[])]);
    assert_says(Data::tensors("data", tensors(vec![2, 3])), &["\"x\"", "16 bytes"]);
    let frame = customers().0.into();
    assert_says(crate::load(&data.schema, &frame, &ReadOptions::default(), false), &["not tables"]);
}
