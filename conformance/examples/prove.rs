//! Has Filecoin's reference implementation prove a 2 KiB sector's C1, to be timed beside cuzk.
//!
//! It reads its key from the folder that FIL_PROOFS_PARAMETER_CACHE names, and verifies its proof.

use std::{env, fs};

use anyhow::{bail, Context, Result};
use filecoin_proofs::{
    constants::SectorShape2KiB, seal_commit_phase2, PoRepConfig, SealCommitPhase1Output,
};
use serde_json::Value;
use storage_proofs_core::api_version::ApiVersion;

/// StackedDrg2KiBV1_1, of API 1.1.
const PROOF_TYPE: u8 = 5;

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [c1, prover_id, sector] = &arguments[..] else {
        bail!("usage: prove C1.json PROVER_ID_IN_HEX SECTOR_NUMBER");
    };
    let mut c1: Value = serde_json::from_slice(&fs::read(c1).context("cannot read the C1")?)?;
    c1["vanilla_proofs"] = c1["vanilla_proofs"]["StackedDrg2KiBV1"].take();
    let c1: SealCommitPhase1Output<SectorShape2KiB> = serde_json::from_value(c1)?;

    let mut porep_id = [0; 32];
    porep_id[0] = PROOF_TYPE;
    let config = PoRepConfig::new_groth16(2048, porep_id, ApiVersion::V1_1_0);
    let prover_id = hex::FromHex::from_hex(prover_id).context("the prover's id is wrong")?;
    let output = seal_commit_phase2(&config, c1, prover_id, sector.parse::<u64>()?.into())?;
    println!("{}", hex::encode(output.proof));
    Ok(())
}
