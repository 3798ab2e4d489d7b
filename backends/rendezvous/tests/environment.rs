//! Reading each launcher's variables.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use anyhow::Result;
use oarlock_rendezvous::{Environment, Rendezvous};

fn read(variables: &str) -> Result<Option<Environment>> {
    let pairs: Vec<_> = variables.split(' ').filter_map(|pair| pair.split_once('=')).collect();
    Environment::from_variables(|name| pairs.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned()))
}

#[test]
fn each_launcher_is_understood() -> Result<()> {
    let cases = [
        ("RANK=1 WORLD_SIZE=3 LOCAL_RANK=0 MASTER_ADDR=a MASTER_PORT=70", Some(0), "http://a:70"),
        ("RANK=1 WORLD_SIZE=3 MASTER_ADDR=::1 MASTER_PORT=70 SLURM_PROCID=0", None, "http://[::1]:70"),
        ("PMI_RANK=1 PMI_SIZE=3 MPI_LOCALRANKID=0 OARLOCK_RENDEZVOUS=/meet", Some(0), "/meet"),
        ("PMI_RANK=1 PMI_SIZE=3 PMI_LOCAL_RANK=1 OARLOCK_RENDEZVOUS=/meet", Some(1), "/meet"),
        ("PMIX_RANK=1 WORLD_SIZE=3 OARLOCK_RENDEZVOUS=/meet", None, "/meet"),
        ("PMI_ID=1 MV2_COMM_WORLD_RANK=1 MV2_COMM_WORLD_SIZE=3 OARLOCK_RENDEZVOUS=/meet", None, "/meet"),
        ("PADDLE_TRAINER_ID=1 PADDLE_TRAINERS_NUM=3 PADDLE_TRAINER_ENDPOINTS=a:7,a:8,b:7", None, "a:7"),
        ("SLURM_PROCID=1 SLURM_NTASKS=3 SLURM_LOCALID=1 OARLOCK_RENDEZVOUS=/meet", Some(1), "/meet"),
        ("SLURM_PROCID=1 SLURM_NTASKS=3 SLURM_NNODES=1 SLURM_JOB_ID=9 TMPDIR=/t", None, "/t/oarlock-9"),
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=3 MASTER_ADDR=a MASTER_PORT=70", None, "a:70"),
    ];
    for (variables, local_rank, rendezvous) in cases {
        let found = read(variables)?.expect(variables);
        let expected = (1, 3, local_rank, Some(rendezvous.parse::<Rendezvous>()?));
        assert_eq!((found.rank, found.size, found.local_rank, found.rendezvous), expected, "{variables}");
    }
    assert!(read("HOME=/")?.is_none());
    Ok(())
}

#[test]
fn torchrun_s_own_port_is_left_to_it() -> Result<()> {
    let torchrun = "RANK=1 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=70 TORCHELASTIC_USE_AGENT_STORE=True";
    let meeting = |more| anyhow::Ok(read(&format!("{torchrun} {more}"))?.and_then(|found| found.rendezvous));
    assert_eq!(meeting("LOCAL_WORLD_SIZE=1")?, Some(Rendezvous::HttpAfter("a:70".into())));
    assert!(matches!(meeting("LOCAL_WORLD_SIZE=2")?, Some(Rendezvous::Folder(_))));
    Ok(())
}

/// What Slurm tells a batch script, a shell and a task 0 alike.
const SLURM: &str = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=4";

/// The size of the job that a process with these further variables is a rank of.
fn size_under_slurm(variables: &str) -> Option<usize> {
    read(&format!("{variables} {SLURM}")).expect(variables).map(|found| found.size)
}

#[test]
fn slurm_s_scripts_and_shells_are_no_ranks_but_what_they_launch_is() {
    let script_or_shell = [
        "",
        "ENVIRONMENT=BATCH MASTER_ADDR=a MASTER_PORT=70",
        "SLURM_STEP_ID=4294967290",
        "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=9",
    ];
    let launchers = [
        "RANK=0 WORLD_SIZE=2",
        "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2 PMIX_RANK=0",
        "PMI_RANK=0 PMI_SIZE=2",
    ];
    for outer in script_or_shell {
        assert_eq!(size_under_slurm(outer), None, "{outer}");
        for inner in launchers {
            assert_eq!(size_under_slurm(&format!("{inner} {outer}")), Some(2), "{inner} {outer}");
        }
    }
    assert_eq!(size_under_slurm("ENVIRONMENT=BATCH SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=3"), Some(3));
    assert_eq!(size_under_slurm("SLURM_PROCID=1 SLURM_STEP_ID=1 SLURM_PTY_PORT=9"), Some(4));
}

#[test]
fn srun_s_copies_for_mpi_change_nothing() -> Result<()> {
    for copy in ["PMI_RANK=0 PMI_SIZE=4", "PMIX_RANK=0"] {
        let task = read(&format!("{copy} {SLURM} SLURM_STEP_ID=2 SLURM_GTIDS=0,1"))?.expect(copy);
        assert_eq!((task.job_id(), task.local_rank, task.local_size), ("7-2", Some(0), Some(2)));
        assert_eq!(size_under_slurm(&format!("{copy} SLURM_STEP_ID=2 SLURM_PTY_PORT=9")), None);
    }
    let hydra = "PMI_RANK=0 PMI_SIZE=4 MPI_LOCALRANKID=0 SLURM_STEP_ID=2 SLURM_PTY_PORT=9";
    assert_eq!(size_under_slurm(hydra), Some(4));
    Ok(())
}

#[test]
fn the_process_that_slurm_started_shows_whose_variables_were_inherited() -> Result<()> {
    let size_under_task =
        |id: &str| size_under_slurm(&format!("SLURM_STEP_ID=1 SLURM_PTY_PORT=9 SLURM_TASK_PID={id}"));
    assert_eq!(size_under_task(&std::process::id().to_string()), Some(4));
    // Each gives its id, and ends when it has read a line.
    let task = "echo $$; read line";
    let cases = [
        (["setsid", "sh", "-c", task, "wrapper"], Some(4)),
        (["setsid", "sh", "-c", task, "/spool/job7/slurm_script"], None),
        (["script", "-q", "-c", task, "/dev/null"], None),
    ];
    for (words, expected) in cases {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).env("SHELL", "/bin/sh").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn()?;
        let (mut output, mut id) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        output.read_line(&mut id)?;
        let size = size_under_task(id.trim());
        writeln!(child.stdin.take().unwrap())?;
        child.wait()?;
        assert_eq!(size, expected, "{words:?}");
    }
    Ok(())
}

#[test]
fn bad_variables_are_named() {
    let cases = [
        ("RANK=one WORLD_SIZE=2", "RANK is \"one\""),
        ("RANK=0", "WORLD_SIZE is not"),
        ("WORLD_SIZE=2", "RANK is not"),
        ("PMI_RANK=0", "PMI_SIZE is not"),
        ("PMI_ID=0 PMI_PORT=a:7", "WORLD_SIZE is not"),
        ("PMIX_RANK=0", "WORLD_SIZE is not"),
        ("RANK=2 WORLD_SIZE=2", "count from 0"),
        ("RANK=0 WORLD_SIZE=2 MASTER_ADDR=a", "MASTER_PORT is not"),
        ("RANK=0 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=70000", "not a port"),
        ("RANK=0 WORLD_SIZE=2 OARLOCK_RENDEZVOUS=tcp://a:1", "expected http://"),
        ("PADDLE_TRAINER_ID=0 PADDLE_TRAINERS_NUM=2 PADDLE_TRAINER_ENDPOINTS=a:1", "lists 1 endpoints"),
    ];
    for (variables, expected) in cases {
        let error = format!("{:#}", read(variables).unwrap_err());
        assert!(error.contains(expected), "{variables}: {error}");
    }
}
