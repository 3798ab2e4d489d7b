//! `oarlock check`: what this machine has, whether it computes right, and how fast it moves data.

use anyhow::{Result, ensure};
use oarlock_cuda::{Finding, Survey};
use oarlock_fit::config::{PlaceOptions, Places};
use oarlock_messages::counted;

use crate::check::{self, Rig};
use crate::console::print;

pub fn check(mut options: PlaceOptions) -> Result<()> {
    options.check()?;
    let survey = Survey::take();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    print(format_args!("Devices and libraries\n  {:<8}{}", "cpu", counted(cores, "core")))?;
    for Finding { name, outcome, .. } in survey.gpus.iter().chain(&survey.libraries).chain([&survey.nccl]) {
        match outcome {
            Ok(description) => print(format_args!("  {name:<8}{description}"))?,
            Err(error) => print(format_args!("  {name:<8}unavailable: {error:#}"))?,
        }
    }

    if options.places.is_none() && !survey.gpus.is_empty() {
        options.places = Some(Places::Cuda((0..survey.gpus.len()).collect()));
    }
    let mut rig = Rig::new(options.runtime()?)?;
    print(format_args!("\nOn {options}, against the CPU"))?;
    let mut failures = 0;
    check::verify(&mut rig, &mut |name, outcome| match outcome {
        Ok(()) => print(format_args!("  ok      {name}")),
        Err(error) => {
            failures += 1;
            print(format_args!("  FAILED  {name}: {error:#}"))
        }
    })?;
    ensure!(failures == 0, "{} failed", counted(failures, "check"));

    let sizes = [("4 KiB", 4 << 10), ("1 MiB", 1 << 20), ("32 MiB", 32 << 20)];
    let heads: String = sizes.iter().map(|(head, _)| format!("{head:>10}")).collect();
    print(format_args!("\n{:<32}{heads}", "GB/s, by one place's tensor"))?;
    for transfer in check::transfers(rig.tested.places()) {
        let cell = |&(_, bytes): &(_, usize)| {
            Ok(format!("{:>10.2}", transfer.bytes_per_second(&mut rig.tested, bytes)? / 1e9))
        };
        print(format_args!(
            "  {:<30}{}",
            transfer.name(),
            sizes.iter().map(cell).collect::<Result<String>>()?
        ))?;
    }
    Ok(())
}
