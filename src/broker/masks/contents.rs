//! What the contents of a file with a secret name say about it.

use std::path::Path;

use sha2::{Digest, Sha256};

use crate::base::scrub::secret;
use crate::base::{digest, files};
use crate::broker::profiles::SecretKind;

/// One word, and no comment, so that it loads with `source`, `xargs` and every dotenv library.
const STAND_IN: &[u8] = b"AUTOHAND_MASKED=the-sandbox-hides-this-file.--allow-read-shows-it\n";

/// For a file that the host has yet to look at. The git filter knows it by this line.
pub const EARLY_STAND_IN: &[u8] = b"AUTOHAND_MASKED=just-saved\n";

/// As in PEM, OpenSSH's and OpenPGP's armour, PuTTY, age and OpenVPN.
const KEY_MARKERS: [&str; 6] = [
    "PRIVATE KEY-",
    "PRIVATE KEY -",
    "PRIVATE KEY BLOCK-",
    "PuTTY-User-Key-File-",
    "AGE-SECRET-KEY-1",
    "OpenVPN Static key V",
];
const MAX_BYTES: u64 = 64 << 20;

/// What `file` is to read as, or `None` if it holds no secret. One that cannot be read counts as secret.
pub fn stand_in_for(file: &Path, kind: SecretKind) -> Option<Vec<u8>> {
    match kind {
        SecretKind::Dotenv | SecretKind::File => Some(STAND_IN.into()),
        SecretKind::Key => {
            files::read_up_to(file, MAX_BYTES).map_or(true, has_private_key).then(|| STAND_IN.into())
        }
        SecretKind::Scrubbed(format) => {
            let bytes = files::read(file).ok();
            match bytes.as_ref().and_then(|bytes| Some((bytes, format.scrub(bytes, &|_| true).ok()?))) {
                Some((bytes, scrubbed)) if !scrubbed.withheld && secret::is_clean(bytes) => None,
                Some((_, scrubbed)) => Some(scrubbed.text.into()),
                None => Some(format.empty().into()),
            }
        }
    }
}

/// A stand-in of the length of `file`. The index records a length, and the user's git takes any other as a
/// change.
pub fn fitted_stand_in(file: &Path) -> Vec<u8> {
    let length = file.symlink_metadata().map_or(0, |it| it.len()).min(MAX_BYTES) as usize;
    let fitting = [STAND_IN, b"AUTOHAND_MASKED=1\n"].into_iter().find(|text| text.len() <= length);
    let mut text = fitting.unwrap_or_default().to_vec();
    if text.len() < length {
        text.resize(length - 1, b' ');
        text.push(b'\n');
    }
    text
}

fn has_private_key(mut bytes: Vec<u8>) -> bool {
    // PowerShell saves text as UTF-16.
    bytes.retain(|byte| *byte != 0);
    KEY_MARKERS.iter().any(|marker| memchr::memmem::find(&bytes, marker.as_bytes()).is_some())
}

/// Whether `file` holds `blob`, or what `blob` points to in Git LFS.
pub fn is_checkout_of(blob: &[u8], file: &Path) -> bool {
    files::read_up_to(file, MAX_BYTES).is_ok_and(|real| {
        let pointer = || format!("\noid sha256:{}\n", hex::encode(Sha256::digest(&real)));
        digest::of_blob(blob) == digest::of_blob(&real)
            || blob.starts_with(b"version https://git-lfs")
                && memchr::memmem::find(blob, pointer().as_bytes()).is_some()
    })
}
