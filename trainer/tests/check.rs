//! `oarlock check`, and CUDA places on a machine that may have no GPU.

mod common;

use common::Scratch;

#[test]
fn check_lists_libraries_verifies_and_times_cpu_places() {
    let stdout = Scratch::new().succeeds("check --places 3").stdout;
    for part in ["driver", "NVRTC", "cuBLAS", "NCCL", "On 3 CPU places", "ok      reduce_scatter", "32 MiB"] {
        assert!(stdout.contains(part), "no {part:?} in:\n{stdout}");
    }
    let speeds =
        stdout.lines().last().unwrap().split_whitespace().skip(1).map(|cell| cell.parse::<f64>().unwrap());
    assert!(speeds.sum::<f64>() > 0.0, "{stdout}");
}

#[test]
fn a_gpu_that_is_not_there_is_an_error() {
    let has_driver = oarlock_cuda::Survey::take().libraries[0].outcome.is_ok();
    let message = if has_driver { "there is no cuda:999" } else { "NVIDIA driver" };
    for command in ["check", "train"] {
        Scratch::new().fails(&format!("{command} --places cuda:999"), 1, &[message]);
    }
}

#[test]
fn bad_places_and_gpu_options_are_usage_errors() {
    let scratch = Scratch::new();
    for places in ["cuda", "cuda:", "cuda:0,", "cuda:0,2", "gpu:0", "cuda:-1"] {
        scratch.fails(&format!("train --places {places}"), 2, &["such as cuda:0,cuda:1"]);
    }
    scratch.fails("train --places 2 --tf32", 2, &["need --places cuda:N"]);
}
