//! What the manual tells people to write and type is accepted by the product.

use std::fs;
use std::path::{Path, PathBuf};

use braid::cli::Cli;
use braid::config::Config;
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use pulldown_cmark::{CodeBlockKind, Event, Tag};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// A fenced block with its language, or code within a sentence.
struct Code {
    page: PathBuf,
    language: Option<String>,
    text: String,
}

fn code_in_the_manual() -> Vec<Code> {
    let files = ["", "docs"].map(|dir| fs::read_dir(Path::new(ROOT).join(dir)).unwrap());
    let pages = files.into_iter().flatten().map(|file| file.unwrap().path());
    let mut found = Vec::new();
    for page in pages.filter(|page| page.extension().is_some_and(|it| it == "md")) {
        let markdown = fs::read_to_string(&page).unwrap();
        let mut events =
            pulldown_cmark::TextMergeStream::new(pulldown_cmark::Parser::new(&markdown));
        while let Some(event) = events.next() {
            let (language, text) = match event {
                Event::Code(text) => (None, text),
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => {
                    match events.next() {
                        Some(Event::Text(text)) => (Some(language.into_string()), text),
                        _ => continue,
                    }
                }
                _ => continue,
            };
            found.push(Code {
                page: page.clone(),
                language,
                text: text.into_string(),
            });
        }
    }
    found
}

/// The words of each `braid` command in a line of shell.
fn braid_commands(line: &str) -> Vec<Vec<String>> {
    let words = shlex::split(line).unwrap_or_default();
    let commands =
        words.split(|word| word.starts_with(['|', '&', ';', '>']) || word.starts_with("2>"));
    let commands = commands.filter_map(|words| {
        let start = words
            .iter()
            .position(|word| !["$", "sudo"].contains(&word.as_str()))?;
        (words[start].rsplit('/').next() == Some("braid") && words.len() > start + 1)
            .then(|| words[start..].to_vec())
    });
    commands.collect()
}

#[test]
fn every_toml_block_is_a_valid_config() {
    let mut blocks = code_in_the_manual();
    blocks.retain(|code| code.language.as_deref() == Some("toml"));
    assert!(!blocks.is_empty());
    for Code { page, text, .. } in blocks {
        Config::parse(&text, &page).unwrap_or_else(|error| panic!("{error:#}\n{text}"));
    }
    Config::parse(
        include_str!("../../packaging/braid.toml"),
        Path::new("braid.toml"),
    )
    .unwrap();
}

#[test]
fn every_command_line_parses() {
    let mut checked = 0;
    for Code {
        page,
        language,
        text,
    } in code_in_the_manual()
    {
        if !matches!(language.as_deref(), None | Some("sh" | "console")) {
            continue;
        }
        for mut words in text.replace("\\\n", " ").lines().flat_map(braid_commands) {
            // A sentence may name a command without its arguments, or with placeholders for them.
            let is_placeholder =
                |word: &String| word.chars().all(|c| c.is_ascii_uppercase() || c == '.');
            if let (None, Some(place)) = (&language, words.iter().position(is_placeholder)) {
                words.truncate(place);
            }
            let Err(error) = Cli::try_parse_from(&words) else {
                checked += 1;
                continue;
            };
            let is_mention = language.is_none()
                && !matches!(
                    error.kind(),
                    ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand
                );
            assert!(
                is_mention || !error.use_stderr(),
                "{}: {words:?}: {error}",
                page.display()
            );
        }
    }
    assert!(checked > 20, "only {checked} command lines were found");
}

#[test]
fn every_command_has_its_place_in_the_manual() {
    let page = include_str!("../../docs/commands.md");
    for command in Cli::command().get_subcommands() {
        let name = command.get_name();
        assert!(page.contains(&format!("braid {name}")), "{name} is missing");
    }
}
