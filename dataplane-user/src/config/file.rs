//! Reading a file that a person wrote, and pointing at a mistake in it.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use toml::de::{DeTable, DeValue};

use crate::report::text::printable;

const QUOTED_CHARS: usize = 60;

pub fn read(path: &Path) -> Result<String> {
    read_up_to(path, 1)
}

pub fn read_up_to(path: &Path, mebibytes: u64) -> Result<String> {
    // Opening a FIFO that has no writer would otherwise wait for ever.
    let mut options = File::options();
    let file = options
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::empty()))?;
    let (most, mut bytes) = (mebibytes << 20, Vec::new());
    // A pipe or a device does not tell its length.
    let fits = file.metadata()?.len() <= most
        && file.take(most + 1).read_to_end(&mut bytes)? as u64 <= most;
    ensure!(fits, "the file is larger than the limit of {mebibytes} MiB");
    let text = String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'));
    let mut text = text.context("the file is not UTF-8 text; save it as UTF-8")?;
    let marks = text.len() - text.trim_start_matches('\u{feff}').len();
    text.drain(..marks);
    Ok(text)
}

/// What is wrong with some bytes of a TOML file.
pub struct Mistake {
    span: Option<Range<usize>>,
    cause: String,
}

impl Mistake {
    pub fn at(span: Range<usize>, cause: impl ToString) -> Self {
        Self {
            span: Some(span),
            cause: cause.to_string(),
        }
    }

    /// `FILE:LINE: KEY = VALUE: CAUSE`
    pub fn report(self, path: &Path, text: &str) -> anyhow::Error {
        let (path, cause) = (path.display(), printable(&self.cause));
        let Some(span) = self.span else {
            return anyhow!("{path}: {cause}");
        };
        let line = text
            .bytes()
            .take(span.start)
            .filter(|&byte| byte == b'\n')
            .count();
        let entry = DeTable::parse(text)
            .ok()
            .and_then(|root| entry_at(root.get_ref(), span.start, text));
        let quote = entry.unwrap_or_else(|| shorten(text.lines().nth(line).unwrap_or("the end")));
        anyhow!("{path}:{}: {}: {cause}", line + 1, printable(&quote))
    }
}

impl From<toml::de::Error> for Mistake {
    fn from(error: toml::de::Error) -> Self {
        Self {
            span: error.span(),
            cause: error
                .message()
                .replace("unknown field", "unknown key")
                .replace("unknown variant", "unknown value")
                .replace("missing field", "missing key"),
        }
    }
}

/// Quotes the innermost entry that covers an offset, under its full key.
fn entry_at(table: &DeTable<'_>, offset: usize, text: &str) -> Option<String> {
    table.iter().find_map(|(key, value)| {
        let items = match value.get_ref() {
            DeValue::Array(items) => &items[..],
            _ => std::slice::from_ref(value),
        };
        let mut tables = items.iter().filter_map(|item| item.get_ref().as_table());
        let name = shorten(key.get_ref());
        if let Some(inner) = tables.find_map(|table| entry_at(table, offset, text)) {
            return Some(format!("{name}.{inner}"));
        }
        // A table's span is its header, which begins before its key and is best quoted as it
        // stands.
        let is_header = value.span().start <= key.span().start;
        let covers = (key.span().start..value.span().end).contains(&offset);
        (covers && !is_header).then(|| format!("{name} = {}", shorten(&text[value.span()])))
    })
}

fn shorten(text: &str) -> String {
    let text = text.split_ascii_whitespace().collect::<Vec<_>>().join(" ");
    match text.char_indices().nth(QUOTED_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}
