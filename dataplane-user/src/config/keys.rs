//! The key file. No message quotes it.

use std::path::Path;

use anyhow::{Context, Result, ensure};

const MIN_CHARS: usize = 16;
const REMEDY: &str = "make a key with `head -c 32 /dev/urandom | base64`";

/// One key, or two during a rotation. The first signs, and both verify.
pub fn read_keys(path: &Path) -> Result<Vec<[u8; 16]>> {
    let keys = super::file::read(path).and_then(|text| parse(&text));
    keys.with_context(|| format!("key-file = {path:?}"))
}

fn parse(text: &str) -> Result<Vec<[u8; 16]>> {
    let mut keys = Vec::new();
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        // It would silently join two keys, or hide one in a comment.
        ensure!(
            !line.contains('\r'),
            "line {number}: a lone carriage return; save the file with Unix or Windows line ends"
        );
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        ensure!(
            keys.len() < 2,
            "line {number}: a third key; at most two are valid at once"
        );
        ensure!(
            line.chars().count() >= MIN_CHARS,
            "line {number}: a key needs at least {MIN_CHARS} characters; {REMEDY}"
        );
        let derived = blake3::derive_key("braid control frames v1", line.as_bytes());
        keys.push(std::array::from_fn(|index| derived[index]));
    }
    ensure!(!keys.is_empty(), "the file holds no key; {REMEDY}");
    Ok(keys)
}
