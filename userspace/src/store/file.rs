//! The profile file: a header that zstd skips, then one checksummed zstd frame of JSON.

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::profile::{Profile, limits};

pub const VERSION: u32 = 1;

/// Each host's file in a job's directory has this extension.
pub const EXTENSION: &str = "sonde";

/// A file may unpack to this many bytes, unless the user allows more.
pub const MAX_BYTES: u64 = 1 << 30;

/// This starts a skippable zstd frame of 12 bytes, which are the 8 of `sondepro` and 4 for the
/// version.
const MAGIC: &[u8; 16] = b"\x53\x2a\x4d\x18\x0c\0\0\0sondepro";

const LEVEL: i32 = 3;

pub fn encode(profile: &Profile) -> Result<Vec<u8>> {
    let mut packer = zstd::Encoder::new([&MAGIC[..], &VERSION.to_le_bytes()].concat(), LEVEL)?;
    packer.include_checksum(true)?;
    let mut buffer = BufWriter::new(&mut packer);
    serde_json::to_writer(&mut buffer, profile)?;
    buffer.flush()?;
    drop(buffer);
    Ok(packer.finish()?)
}

/// Reads and checks a profile. `max_bytes` bounds the unpacked size, and with it the memory and the
/// work of a report.
pub fn decode(mut file: impl Read, max_bytes: u64) -> Result<Profile> {
    let mut header = Vec::new();
    (&mut file).take(MAGIC.len() as u64 + 4).read_to_end(&mut header)?;
    let Some(Ok(version)) = header.strip_prefix(MAGIC).map(<[u8; 4]>::try_from) else {
        bail!("it is not a sonde profile");
    };
    let version = u32::from_le_bytes(version);
    ensure!(
        version <= VERSION,
        "it has format version {version}, and this sonde reads up to {VERSION}; use a newer sonde"
    );
    const DAMAGED: &str = "it is damaged or cut short";
    let too_large =
        || format!("it is larger than {max_bytes} bytes allow; raise --max-size to read it");
    let (mut json, mut values) = (Vec::new(), 0);
    let mut unpacked = zstd::Decoder::new(file)?;
    loop {
        let before = json.len();
        if (&mut unpacked).take(1 << 20).read_to_end(&mut json).context(DAMAGED)? == 0 {
            break;
        }
        values += limits::values(&json[before..]);
        ensure!(
            json.len() as u64 <= max_bytes && values <= max_bytes / limits::VALUE_BYTES,
            too_large()
        );
    }
    let profile: Profile = serde_json::from_slice(&json).context(DAMAGED)?;
    ensure!(profile.ids_are_valid(), DAMAGED);
    limits::check(&profile)?;
    ensure!(limits::work(&profile) <= max_bytes, too_large());
    Ok(profile)
}

/// Tells whether the file at `path` starts as a profile does.
pub fn is_profile(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    let mut read = || File::open(path)?.read_exact(&mut start);
    path.is_file() && read().is_ok() && start == *MAGIC
}

pub fn load(path: &Path, max_bytes: u64) -> Result<Profile> {
    let read = || decode(File::open(path)?, max_bytes);
    read().with_context(|| format!("cannot read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{Id, Process, Run};

    fn sample() -> Profile {
        let mut profile = Profile::default();
        let run = profile.runs.add(Run { host: "node7".into(), ..Run::default() });
        profile.processes.add(Process { run, pid: 41, name: "solver".into() });
        profile
    }

    fn refusal(bytes: &[u8], max_bytes: u64) -> String {
        decode(bytes, max_bytes).unwrap_err().to_string()
    }

    #[test]
    fn a_profile_comes_back_unchanged() {
        assert_eq!(decode(&encode(&sample()).unwrap()[..], u64::MAX).unwrap(), sample());
    }

    #[test]
    fn every_truncation_is_refused() {
        let bytes = encode(&sample()).unwrap();
        assert!((0..bytes.len()).all(|length| decode(&bytes[..length], u64::MAX).is_err()));
    }

    #[test]
    fn refusals_name_their_cause() {
        let mut bytes = encode(&sample()).unwrap();
        assert!(refusal(&bytes, 10).contains("--max-size"));
        assert!(
            refusal(b"PERFILE2 and so on, and so on", u64::MAX).contains("not a sonde profile")
        );
        bytes[MAGIC.len()] = 200;
        assert!(refusal(&bytes, u64::MAX).contains("version 200"));

        let mut dangling = sample();
        dangling.processes[Id::new(0)].run = Id::new(1);
        assert!(refusal(&encode(&dangling).unwrap(), u64::MAX).contains("damaged"));
    }
}
