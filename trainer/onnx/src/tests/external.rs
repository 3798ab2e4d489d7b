//! Tensors in other files.

use std::fs;
use std::os::unix::fs::symlink;

use prost::Message;

use super::{case, repository};
use crate::export::into_files;
use crate::{DATA_FILE, FILE, file};

#[test]
fn a_model_too_large_for_one_file_is_written_as_two() {
    let model = file::read(&case("residual-script")).unwrap();
    let (folder, files) = (tempfile::tempdir().unwrap(), into_files(model.clone(), 10_000));
    assert!(files.iter().map(|file| file.0).eq([DATA_FILE, FILE]) && files[1].1.len() < 10_000);
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    assert!(file::read(&folder.path().join(FILE)).unwrap() == model);
}

#[test]
fn external_data_stays_within_the_models_folder() {
    let (root, case) =
        (tempfile::tempdir().unwrap(), repository("tests/reference/cases/onnx-external-script"));
    let (folder, outside) = (root.path().join("model"), root.path().join("outside"));
    fs::create_dir_all(folder.join("below")).unwrap();
    for copy in [&outside, &folder.join("below/data")] {
        fs::copy(case.join(DATA_FILE), copy).unwrap();
    }
    symlink(&outside, folder.join("leaves")).unwrap();
    symlink(root.path(), folder.join("up")).unwrap();
    symlink("below/data", folder.join("stays")).unwrap();
    let read_with = |changes: &[(&str, &str)]| {
        let mut model = file::decode(fs::read(case.join(FILE)).unwrap().into()).unwrap();
        for entry in model.graph.initializer.iter_mut().flat_map(|tensor| &mut tensor.external_data) {
            changes
                .iter()
                .filter(|change| change.0 == entry.key)
                .for_each(|change| entry.value = change.1.into());
        }
        fs::write(folder.join(FILE), model.encode_to_vec()).unwrap();
        file::read(&folder.join(FILE)).map_err(|error| format!("{error:#}"))
    };
    let expected = file::read(&case.join(FILE)).unwrap();
    for location in ["below/data", "./stays"] {
        assert!(read_with(&[("location", location)]).unwrap() == expected);
    }
    for location in ["../outside", "below/../../outside", outside.to_str().unwrap(), "leaves", "up/outside"] {
        assert!(read_with(&[("location", location)]).unwrap_err().contains("outside the model's folder"));
    }
    for (change, message) in [
        (("location", "below"), "expected a file"),
        (("location", "absent"), "cannot read"),
        (("offset", "18446744073709551615"), "too few"),
        (("offset", "-1"), "not a number"),
        (("length", "1000000000000"), "not 1000000000000"),
    ] {
        assert!(read_with(&[("location", "stays"), change]).unwrap_err().contains(message), "{message}");
    }
}
