//! The choice among installed libraries, and the advice when none suits. A process chooses once, so each
//! case is a process of its own, among stand-ins for the driver and the libraries.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};
use oarlock_cuda::{Cuda, Survey};
use tempfile::TempDir;

const WHEEL: &str = "venv/lib/python3.12/site-packages/nvidia/any/lib";
const ON_PATH: &str = "path";
const TOOLKIT: &str = "toolkit/lib64";

#[test]
#[ignore = "the other tests here run it, among stand-ins"]
fn report() {
    let survey = Survey::take();
    for finding in survey.gpus.iter().chain(&survey.libraries).chain([&survey.nccl]) {
        match &finding.outcome {
            Ok(description) => println!("{} is {description}", finding.name),
            Err(error) => println!("{}: {error:#}", finding.name),
        }
    }
    if survey.gpus.first().is_some_and(|gpu| gpu.outcome.is_err()) {
        let error = Cuda::places([0]).open().expect_err("the GPU is refused");
        println!("{error:#}");
    }
}

struct Machine(TempDir);

impl Machine {
    fn new() -> Result<Self> {
        let machine = Self(TempDir::new()?);
        fs::write(machine.path("stand_ins.cpp"), include_str!("stand_ins.cpp"))?;
        machine.build(ON_PATH, "libcuda.so", &["-DDRIVER"])?;
        // These hide any real libraries from the system's loader.
        for file in ["nvrtc.so.12", "nvrtc.so.13", "cublas.so.12", "cublas.so.13", "nccl.so.2"] {
            fs::write(machine.path(ON_PATH).join(format!("lib{file}")), "")?;
        }
        Ok(machine)
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn build(&self, folder: &str, file: &str, flags: &[&str]) -> Result<()> {
        fs::create_dir_all(self.path(folder))?;
        let run = Command::new(env::var_os("CXX").unwrap_or("c++".into()))
            .current_dir(self.path(folder))
            .args(["-shared", "-fPIC", "-o", file, &format!("-Wl,-soname,{file}")])
            .arg(self.path("stand_ins.cpp"))
            .args(flags)
            .output()?;
        ensure!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
        Ok(())
    }

    fn install(&self, folder: &str, major: u32, minor: u32) -> Result<()> {
        let (first, second) = (format!("-DMAJOR={major}"), format!("-DMINOR={minor}"));
        let [nvrtc, lt, blas] = ["nvrtc", "cublasLt", "cublas"].map(|name| format!("lib{name}.so.{major}"));
        self.build(folder, &nvrtc, &["-DNVRTC", &first, &second])?;
        self.build(folder, &lt, &["-DCUBLASLT", &first, &second])?;
        self.build(folder, &blas, &["-DCUBLAS", &first, &second, "-Wl,--no-as-needed", &lt])
    }

    #[track_caller]
    fn reports(&self, driver: u32, gpus: &[u32], parts: &[&str]) -> Result<()> {
        let run = Command::new(env::current_exe()?)
            .args(["install::report", "--exact", "--ignored", "--nocapture"])
            .env_clear()
            .env("STAND_IN_DRIVER", driver.to_string())
            .env("STAND_IN_GPUS", gpus.iter().map(|gpu| format!("{gpu:03}")).collect::<String>())
            .env("LD_LIBRARY_PATH", self.path(ON_PATH))
            .env("VIRTUAL_ENV", self.path("venv"))
            .env("CUDA_HOME", self.path("toolkit"))
            .output()?;
        let text = String::from_utf8_lossy(&[run.stdout, run.stderr].concat()).into_owned();
        let is_right = run.status.success() && parts.iter().all(|part| text.contains(part));
        assert!(is_right, "expected {parts:?} in:\n{text}");
        Ok(())
    }
}

#[test]
fn the_advice_follows_the_driver_and_the_gpus() -> Result<()> {
    let machine = Machine::new()?;
    let of_13 = ["'nvidia-cuda-nvrtc>=13.0,<13.1'", "'nvidia-cublas>=13.0,<13.1'", "'nvidia-nccl-cu13'"];
    machine.reports(13_000, &[90], &of_13)?;
    let of_12 = ["nvrtc-cu12>=12.1,<12.5'", "'nvidia-cublas-cu12>=12.1,<12.5'", "'nvidia-nccl-cu12'"];
    machine.reports(12_040, &[90], &of_12)?;
    machine.reports(13_000, &[90, 70], &["nvrtc-cu12>=12.1,<13.0'", "'nvidia-nccl-cu12'"])?;
    machine.reports(12_080, &[120], &["nvrtc-cu12>=12.8,<12.9'"])?;
    machine.reports(14_000, &[90], &["nvrtc>=13.0,<14.0'"])?;
    machine.reports(12_080, &[110], &["Update the NVIDIA driver"])?;
    machine.reports(13_000, &[70, 110], &["CUDA_VISIBLE_DEVICES"])?;
    machine.reports(11_080, &[80], &["is for CUDA 11.8, but 12.0 or later"])
}

#[test]
fn a_gpu_that_is_too_old_is_refused_and_does_not_hold_back_the_others() -> Result<()> {
    let machine = Machine::new()?;
    machine.install(WHEEL, 13, 0)?;
    let refusal = "cannot open cuda:0: Stand-in (sm_61) is too old: sm_70 (Volta) or later";
    machine.reports(13_000, &[61, 90], &[refusal, "cuda:1 is Stand-in, sm_90", "NVRTC is 13.0"])
}

#[test]
fn a_wheel_that_suits_wins_over_a_toolkit_on_the_path() -> Result<()> {
    let machine = Machine::new()?;
    machine.install(ON_PATH, 12, 0)?;
    machine.reports(12_000, &[90], &["it is for CUDA 12.0, and 12.1 or later", "nvrtc-cu12>=12.1,<12.2'"])?;
    machine.install(ON_PATH, 12, 1)?;
    machine.reports(12_080, &[90], &["NVRTC is 12.1", "cuBLAS is 12.1"])?;
    let refusal = "the system's libnvrtc.so.12: it is for CUDA 12.1, and sm_120 needs 12.8 or later";
    machine.reports(12_080, &[120], &[refusal, "no usable cuBLAS"])?;
    machine.install(WHEEL, 12, 8)?;
    machine.reports(12_080, &[90], &["NVRTC is 12.8", "cuBLAS is 12.8"])?;
    machine.reports(12_080, &[120], &["NVRTC is 12.8", "cuBLAS is 12.8"])
}

#[test]
fn a_copy_that_does_not_suit_is_passed_over() -> Result<()> {
    let machine = Machine::new()?;
    machine.install(WHEEL, 13, 0)?;
    machine.reports(12_080, &[90], &["it is for CUDA 13.0, and the driver only for 12.8"])?;
    machine.reports(13_000, &[70], &["it is for CUDA 13.0, and sm_70 needs CUDA 12"])?;
    machine.reports(13_000, &[130], &["it is for CUDA 13.0, which does not know sm_130"])?;
    machine.install(ON_PATH, 12, 1)?;
    machine.install(TOOLKIT, 12, 8)?;
    machine.reports(13_000, &[90], &["NVRTC is 13.0", "cuBLAS is 13.0"])?;
    machine.reports(13_000, &[70], &["NVRTC is 12.1", "cuBLAS is 12.1"])?;
    machine.reports(12_080, &[120], &["NVRTC is 12.8", "cuBLAS is 12.8"])
}
