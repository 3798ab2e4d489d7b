//! LIBSVM files, and the formats that are refused by name.

use super::*;
use crate::Format;

const LIBSVM: &str = "+1 1:0.5 3:2\n-1 2:-1.5\n-1\n+1 3:1e1\n";

#[test]
fn libsvm_values_are_amounts_and_absent_ones_are_zero() {
    let expected =
        [(1.0, [0.5, 0.0, 2.0]), (0.0, [0.0, -1.5, 0.0]), (0.0, [0.0; 3]), (1.0, [0.0, 0.0, 10.0])];
    let expected = expected.map(|(label, features)| row(label, &features, &[]));
    let from_zero = LIBSVM.replace("1:", "0:").replace("2:", "1:").replace("3:", "2:");
    let annotated = format!("# made\n{}", LIBSVM.replace("1 ", "1 qid:4 ").replace('\n', " # doc 7:1\n"));
    for text in [LIBSVM, &from_zero, &annotated] {
        assert_eq!(read(gzip(text), "").1, expected, "{text}");
    }
    let schema = read(LIBSVM, "").0;
    assert_eq!(read_as(&schema, "1:0.5 3:2 9:4\n2:-1.5\n\n3:10\n", "", false), unlabelled(&expected));
    assert_says(Sample::new(from_zero).load(&schema, "", true), &["count from 0"]);
    assert_refused("1 1:0.5\n0 2:x\n", "--format libsvm", &["line 2, field 2", "finite number"]);
}

#[test]
fn libsvm_is_told_from_the_slot_formats() {
    let format = |line: fn(usize) -> String| read((0..300).map(line).collect::<String>(), "").0.format();
    assert!(format(|n| format!("{} {}:1 {}:1\n", n % 2, 1 + n % 5, 6 + n % 7)) == Format::Libsvm);
    assert!(format(|n| format!("{} {}:{} 9:{}\n", n % 2, 1 + n % 5, 1 + n % 7, 1 + n % 3)) == Format::Libsvm);
    assert!(format(|n| format!("{} 1:{} 2:{}\n", n / 150, 1000 + n, n % 7)) == Format::Libsvm);
    assert!(format(|n| format!("{} 1:{} 2:{}\n", n % 2, 1000 + n % 31, n % 7)) == Format::SlotId);
    assert!(format(|n| format!("{} 1:0.{n}1 2:{}\n", n % 2, 1000 + n % 31)) == Format::SlotId);
    assert!(format(|n| format!("{} {}:1 {}:2\n", n % 2, n % 31, 100 + n % 17)) == Format::IdSlot);
}

#[test]
fn pixels_and_other_whole_numbers_are_libsvm_amounts() {
    let digits = flate2::read::GzDecoder::new(&include_bytes!("../../digits.csv.gz")[..]);
    let line = |line: &str| {
        let (pixels, label) = line.rsplit_once(',').unwrap();
        let pairs = pixels.split(',').zip(1..).filter(|pair| pair.0 != "0");
        format!("{label}{}\n", pairs.map(|(value, index)| format!(" {index}:{value}")).collect::<String>())
    };
    assert_eq!(
        read(std::io::read_to_string(digits).unwrap().lines().map(line).collect::<String>(), "").0.width(),
        64
    );
    let large =
        |n: usize| format!("{} {}:{} {}:{}\n", n % 2, 1 + n % 2, 300 + n * 37 % 101, 3 + n % 3, 900 + n);
    assert_eq!(read((0..90).map(large).collect::<String>(), "").0.width(), 5);
}

#[test]
fn wide_libsvm_takes_little_memory() {
    assert_eq!(read("1 5:0.5 1000000:2.5\n0 7:0.5\n", "").0.dense_names(), ["5", "7", "1000000"]);
    let wide = |value: &str| {
        let line = |row: usize| {
            format!(
                "{} {}\n",
                row % 2,
                (0..200).map(|n| format!("{}:{value} ", 5000 * n + row)).collect::<String>()
            )
        };
        (0..60).map(line).collect::<String>()
    };
    assert_eq!(read(wide("1"), "").1[3].slots[0][..2], [3, 5003]);
    assert_refused(wide("0.5"), "", &["LIBSVM", "too wide"]);
}

#[test]
fn other_formats_are_refused_by_name() {
    let cases: [(&[u8], &str); 16] = [
        (b"1 0:107:1 1:3:1\n0 0:108:1 1:4:0.5\n", "libffm"),
        (b"1 |user u7 |item i3\n-1 |user u8 |item i4\n", "Vowpal Wabbit"),
        (b"1 | price:0.23 sqft:0.25\n0 2 'second | price:0.18 sqft:0.15\n", "Vowpal Wabbit"),
        (b"% iris\n@RELATION iris\n@DATA\n1,2,a\n", "ARFF"),
        (b"{\"a\": 1, \"label\": 0}\n{\"a\": 2, \"label\": 1}\n", "JSON lines"),
        (b"[{\"a\":1,\"label\":0}]", "JSON"),
        (b"__label__a good film\n__label__b bad film\n", "fastText"),
        (b"| a | label |\n|--:|:--|\n| 1 | 0 |\n", "Markdown"),
        (b"1,3 1:0.5\n2 2:0.5\n", "several labels"),
        (b"a,label\n\"say \\\"hi\\\"\",0\nx,1\n", "backslash"),
        (b"a,label\nx,1\n\"say \\\"hi\\\", you\",0\n", "backslash"),
        (b"a,label\nx,1\n\"5\\\"\",0\n\"6\\\"\",1\n", "backslash"),
        (b"a,label\nx,1\ny\\,z,0\n", "backslash"),
        (b"\x93NUMPY\x01\0", "NumPy"),
        (b"BZh11AY&SY", "bzip2"),
        (b"PAR1\x15\x04", "Parquet"),
    ];
    for (contents, name) in cases {
        assert_refused(contents, "", &[name]);
        assert_refused(gzip(contents), "", &[name]);
    }
    for table in
        ["1 | New York | 0\n2 | Rome | 1\n", "a,label\n\"C:\\\",0\n\"{\"\"a\"\":\"\"\\\"\"\"\"}\",1\n"]
    {
        assert_eq!(read(table, "").1.len(), 2, "{table}");
    }
}

#[test]
fn zeros_may_follow_a_gzip_stream() {
    let padded = [gzip(&LIBSVM[..9]), gzip(&LIBSVM[9..]), vec![0; 100_000]].concat();
    assert_eq!(read(&padded, "").1, read(LIBSVM, "").1);
    assert_refused([padded, vec![7]].concat(), "", &["damaged"]);
}
