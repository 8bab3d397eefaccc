//! Asks Filecoin's reference implementation whether a proof is valid for some public data.
//!
//! It calls the functions that Lotus calls, so every public input is derived by the reference.

use std::{collections::BTreeMap, env, fs, path::Path, process::ExitCode};

use anyhow::{bail, ensure, Context, Result};
use bellperson::groth16::aggregate::AggregateVersion;
use blstrs::Scalar;
use filecoin_proofs::{
    as_safe_commitment, constants::*, get_seal_inputs, parameters::public_params,
    verify_aggregate_seal_commit_proofs, verify_empty_sector_update_proof, verify_seal,
    verify_window_post, verify_winning_post, with_shape, MerkleTreeTrait, PoRepConfig, PoStConfig,
    PoStType, PublicReplicaInfo,
};
use serde::Deserialize;
use storage_proofs_core::{
    api_version::{ApiFeature, ApiVersion},
    compound_proof::CompoundProof,
    parameter_cache::{
        parameter_cache_srs_key_path, parameter_cache_verifying_key_path, CacheableParameters,
    },
};
use storage_proofs_porep::stacked::{generate_replica_id, PublicInputs, StackedCompound, Tau};
use storage_proofs_update::{EmptySectorUpdateCompound, PublicParams};

#[derive(Clone, Copy, Deserialize)]
struct Bytes32(#[serde(with = "hex")] [u8; 32]);

#[derive(Deserialize)]
struct PublicData {
    sector_size: u64,
    registered_proof: u64,
    miner_id: Option<u64>,
    sector_number: Option<u64>,
    #[serde(flatten)]
    claim: Claim,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Claim {
    Porep {
        comm_r: Bytes32,
        comm_d: Bytes32,
        ticket: Bytes32,
        seed: Bytes32,
    },
    Aggregate {
        sectors: Vec<Seal>,
    },
    /// An interactive sector with as many partitions as a non-interactive one, aggregated like it.
    #[serde(rename = "stand-in")]
    StandIn {
        comm_r: Bytes32,
        comm_d: Bytes32,
        ticket: Bytes32,
        seed: Bytes32,
    },
    Snap {
        comm_r_old: Bytes32,
        comm_r_new: Bytes32,
        comm_d_new: Bytes32,
    },
    Wpost {
        randomness: Bytes32,
        sectors: Vec<Sector>,
    },
    Winning {
        randomness: Bytes32,
        sectors: Vec<Sector>,
    },
}

#[derive(Deserialize)]
struct Sector {
    sector_number: u64,
    comm_r: Bytes32,
}

#[derive(Deserialize)]
struct Seal {
    sector_number: u64,
    comm_r: Bytes32,
    comm_d: Bytes32,
    ticket: Bytes32,
    seed: Bytes32,
}

impl PublicData {
    /// Proof type numbers come in families of five sizes.
    fn family(&self) -> u64 {
        self.registered_proof / 5
    }

    fn prover_id(&self) -> [u8; 32] {
        let (mut id, mut rest) = ([0; 32], self.miner_id.unwrap_or(0));
        for byte in &mut id {
            *byte = (rest & 0x7f) as u8 | u8::from(rest > 0x7f) << 7;
            rest >>= 7;
        }
        id
    }

    fn porep_config(&self) -> Result<PoRepConfig> {
        let (api_version, features) = match self.family() {
            0 => (ApiVersion::V1_0_0, vec![]),
            1 => (ApiVersion::V1_1_0, vec![]),
            2 => (ApiVersion::V1_2_0, vec![ApiFeature::SyntheticPoRep]),
            3 => (ApiVersion::V1_2_0, vec![ApiFeature::NonInteractivePoRep]),
            _ => bail!("seal proof type {} is unknown", self.registered_proof),
        };
        let mut porep_id = [0; 32];
        porep_id[..8].copy_from_slice(&self.registered_proof.to_le_bytes());
        PoRepConfig::new_groth16_with_features(self.sector_size, porep_id, api_version, features)
    }

    fn post_config(&self) -> PoStConfig {
        let (typ, challenge_count, sector_count) = match self.claim {
            Claim::Winning { .. } => {
                (PoStType::Winning, WINNING_POST_CHALLENGE_COUNT, WINNING_POST_SECTOR_COUNT)
            }
            _ => {
                let slots = WINDOW_POST_SECTOR_COUNT.read().unwrap()[&self.sector_size];
                (PoStType::Window, WINDOW_POST_CHALLENGE_COUNT, slots)
            }
        };
        let api_version = if self.family() < 2 { ApiVersion::V1_0_0 } else { ApiVersion::V1_2_0 };
        let sector_size = self.sector_size.into();
        PoStConfig { sector_size, challenge_count, sector_count, typ, priority: false, api_version }
    }
}

/// Puts the key where the reference looks for this circuit's, which it names itself. An SRS
/// that lies beside the key goes with it.
fn install_key(key: &Path, cache_identifier: &str) -> Result<()> {
    fs::copy(key, parameter_cache_verifying_key_path(cache_identifier))
        .with_context(|| format!("cannot read {}", key.display()))?;
    let target = parameter_cache_srs_key_path(cache_identifier, 0);
    let srs = key.with_file_name(target.file_name().context("the SRS has no name")?);
    if srs.exists() {
        fs::copy(srs, target)?;
    }
    Ok(())
}

/// What `get_seal_inputs` gives, but for any number of partitions.
fn seal_inputs<Tree>(data: &PublicData, seal: &Seal, partitions: usize) -> Result<Vec<Vec<Scalar>>>
where
    Tree: 'static + MerkleTreeTrait<Hasher = DefaultTreeHasher>,
{
    let (config, prover) = (data.porep_config()?, data.prover_id());
    let Seal { sector_number: number, comm_r, comm_d, ticket, seed } = seal;
    let replica_id = generate_replica_id::<Tree::Hasher, _>(
        &prover,
        *number,
        &ticket.0,
        comm_d.0,
        &config.porep_id,
    );
    let tau = Tau {
        comm_d: as_safe_commitment(&comm_d.0, "comm_d")?,
        comm_r: as_safe_commitment(&comm_r.0, "comm_r")?,
    };
    let public = PublicInputs { replica_id, tau: Some(tau), seed: Some(seed.0), k: None };
    let params = public_params::<Tree>(&config)?;
    let derive = StackedCompound::<Tree, DefaultPieceHasher>::generate_public_inputs;
    (0..partitions).map(|k| derive(&public, &params, Some(k))).collect()
}

fn verify<Tree>(key: &Path, proof: &[u8], data: &PublicData) -> Result<bool>
where
    Tree: 'static + MerkleTreeTrait<Hasher = DefaultTreeHasher>,
{
    let prover = data.prover_id();
    match &data.claim {
        Claim::Porep { comm_r, comm_d, ticket, seed } => {
            let (Some(_), Some(sector)) = (data.miner_id, data.sector_number) else {
                bail!("a seal's public data needs miner_id and sector_number");
            };
            let (config, sector) = (data.porep_config()?, sector.into());
            install_key(key, &config.get_cache_identifier::<Tree>()?)?;
            verify_seal::<Tree>(
                &config, comm_r.0, comm_d.0, prover, sector, ticket.0, seed.0, proof,
            )
        }
        Claim::Aggregate { sectors } => {
            let config = data.porep_config()?;
            install_key(key, &config.get_cache_identifier::<Tree>()?)?;
            let mut inputs = vec![];
            for s in sectors {
                let number = s.sector_number.into();
                inputs.extend(get_seal_inputs::<Tree>(
                    &config, s.comm_r.0, s.comm_d.0, prover, number, s.ticket.0, s.seed.0,
                )?);
            }
            let (comm_rs, seeds): (Vec<_>, Vec<_>) =
                sectors.iter().map(|s| (s.comm_r.0, s.seed.0)).unzip();
            let (proof, version) = (proof.to_vec(), AggregateVersion::V2);
            verify_aggregate_seal_commit_proofs::<Tree>(
                &config, proof, &comm_rs, &seeds, inputs, version,
            )
        }
        &Claim::StandIn { comm_r, comm_d, ticket, seed } => {
            let sector_number = data.sector_number.context("a seal needs its sector_number")?;
            let (version, features) = (ApiVersion::V1_2_0, vec![ApiFeature::NonInteractivePoRep]);
            let id = data.porep_config()?.porep_id;
            let config =
                PoRepConfig::new_groth16_with_features(data.sector_size, id, version, features)?;
            install_key(key, &config.get_cache_identifier::<Tree>()?)?;
            let seal = Seal { sector_number, comm_r, comm_d, ticket, seed };
            let inputs = seal_inputs::<Tree>(data, &seal, config.partitions.into())?;
            let (proof, version) = (proof.to_vec(), AggregateVersion::V2);
            verify_aggregate_seal_commit_proofs::<Tree>(
                &config,
                proof,
                &[comm_r.0],
                &[seed.0],
                inputs,
                version,
            )
        }
        Claim::Snap { comm_r_old: old, comm_r_new: new, comm_d_new: comm_d } => {
            let circuit = PublicParams::from_sector_size(data.sector_size);
            let name = <EmptySectorUpdateCompound<Tree> as CacheableParameters<
                storage_proofs_update::EmptySectorUpdateCircuit<Tree>,
                _,
            >>::cache_identifier(&circuit);
            install_key(key, &name)?;
            let config = data.porep_config()?;
            verify_empty_sector_update_proof::<Tree>(&config, proof, old.0, new.0, comm_d.0)
        }
        Claim::Wpost { randomness, sectors } | Claim::Winning { randomness, sectors } => {
            let config = data.post_config();
            install_key(key, &config.get_cache_identifier::<Tree>()?)?;
            let replicas = sectors
                .iter()
                .map(|s| Ok((s.sector_number.into(), PublicReplicaInfo::new(s.comm_r.0)?)))
                .collect::<Result<Vec<_>>>()?;
            if config.typ == PoStType::Winning {
                verify_winning_post::<Tree>(&config, &randomness.0, &replicas, prover, proof)
            } else {
                let replicas = BTreeMap::from_iter(replicas);
                verify_window_post::<Tree>(&config, &randomness.0, &replicas, prover, proof)
            }
        }
    }
}

fn run() -> Result<bool> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [key, proof, data] = &arguments[..] else {
        bail!("usage: conformance KEY.vk PROOF PUBLIC_DATA.json");
    };
    let proof = fs::read(proof).context("cannot read the proof")?;
    let proof = hex::decode(proof.trim_ascii()).unwrap_or(proof);
    let data = fs::read(data).context("cannot read the public data")?;
    let data: PublicData = serde_json::from_slice(&data).context("the public data is wrong")?;
    ensure!(SUPPORTED_SECTOR_SIZES.contains(&data.sector_size), "unknown sector size");

    let keys = tempfile::tempdir()?;
    env::set_var("FIL_PROOFS_PARAMETER_CACHE", keys.path());
    with_shape!(data.sector_size, verify, Path::new(key), &proof, &data,)
}

fn main() -> ExitCode {
    match run() {
        Ok(valid) => {
            println!("{}", if valid { "accepted" } else { "rejected" });
            ExitCode::from(u8::from(!valid))
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
