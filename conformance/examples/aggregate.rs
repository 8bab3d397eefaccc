//! Aggregates proofs with the reference, so that a benchmark can compare its time and its bytes.

use std::{env, fs, io};

use anyhow::{bail, Result};
use bellperson::groth16::{
    aggregate::{aggregate_proofs, AggregateVersion, GenericSRS},
    Proof,
};
use blstrs::Bls12;

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [srs, proofs, binding] = &arguments[..] else {
        bail!("usage: aggregate SRS PROOFS BINDING_IN_HEX > AGGREGATE");
    };
    let bytes = fs::read(proofs)?;
    let mut proofs = Proof::<Bls12>::read_many(&bytes, bytes.len() / Proof::<Bls12>::size())?;
    proofs.resize(proofs.len().next_power_of_two(), proofs[proofs.len() - 1].clone());
    let srs = GenericSRS::<Bls12>::read(&mut &fs::read(srs)?[..])?.specialize_prover(proofs.len());
    let aggregate = aggregate_proofs(&srs, &hex::decode(binding)?, &proofs, AggregateVersion::V2)?;
    Ok(aggregate.write(io::stdout().lock())?)
}
