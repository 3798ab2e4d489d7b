//! Reading each launcher's variables.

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
        ("RANK=1 WORLD_SIZE=3 MASTER_ADDR=a MASTER_PORT=70 TORCHELASTIC_USE_AGENT_STORE=True", None, "a:71"),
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
    assert!(read("SLURM_PROCID=0 SLURM_NTASKS=8 ENVIRONMENT=BATCH")?.is_none());
    Ok(())
}

#[test]
fn bad_variables_are_named() {
    let cases = [
        ("RANK=one WORLD_SIZE=2", "RANK is \"one\""),
        ("RANK=0", "WORLD_SIZE is not"),
        ("WORLD_SIZE=2", "RANK is not"),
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
