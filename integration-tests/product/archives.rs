//! Zip and tar archives as inputs of `merge`.

use std::{fs, io::Write, os::unix::fs::symlink, process::Command};

use crate::{
    duplicates::{gzip, merges_alike, names_in},
    simulation::Simulation,
    support::text,
    traces::{Scratch, write},
};

const FILE: u8 = b'0';
const HARD_LINK: u8 = b'1';
const SYMBOLIC_LINK: u8 = b'2';
const APPLE_DOUBLE: &[u8] = b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X";

/// The archives are written here by hand, since the usual tools refuse to write bad ones.
struct Entry {
    name: String,
    /// As tar has it.
    kind: u8,
    /// A link's content is its target.
    content: Vec<u8>,
}

fn entry(name: &str, kind: u8, content: impl AsRef<[u8]>) -> Entry {
    Entry { name: name.into(), kind, content: content.as_ref().into() }
}

fn tar(entries: &[Entry]) -> Vec<u8> {
    let mut archive = Vec::new();
    for entry in entries {
        let content = if entry.kind == FILE { &entry.content[..] } else { &[] };
        let mut header = [0; 512];
        let mut put = |at: usize, bytes: &[u8]| header[at..at + bytes.len()].copy_from_slice(bytes);
        put(0, entry.name.as_bytes());
        put(124, format!("{:011o}", content.len()).as_bytes());
        put(148, b"        ");
        put(156, &[entry.kind]);
        put(157, if entry.kind == FILE { &[] } else { &entry.content });
        put(257, b"ustar\x0000");
        let checksum: u32 = header.iter().map(|&byte| u32::from(byte)).sum();
        header[148..155].copy_from_slice(format!("{checksum:06o}\0").as_bytes());
        archive.extend(header);
        archive.extend(content);
        archive.resize(archive.len().next_multiple_of(512), 0);
    }
    [archive, vec![0; 1024]].concat()
}

/// What a zip's headers say of every entry, where that is not the truth.
#[derive(Default)]
struct Claims {
    encrypted: bool,
    size: Option<u32>,
    method: Option<u16>,
}

fn zip(entries: &[Entry], claims: Claims) -> Vec<u8> {
    const DEFLATE: u16 = 8;
    let mut archive = Vec::new();
    let mut directory = Vec::new();
    for entry in entries {
        let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
        let packed = encoder.write_all(&entry.content).and_then(|()| encoder.finish()).unwrap();
        let size = claims.size.unwrap_or(entry.content.len() as u32);
        let facts = [
            [20, claims.encrypted.into(), claims.method.unwrap_or(DEFLATE), 0, 0x21].map(u16::to_le_bytes).concat(),
            [crc32fast::hash(&entry.content), packed.len() as u32, size].map(u32::to_le_bytes).concat(),
            [entry.name.len() as u16, 0].map(u16::to_le_bytes).concat(),
        ]
        .concat();
        let mode: u32 = if entry.kind == SYMBOLIC_LINK { 0o120_777 } else { 0o100_644 };
        let place = [mode << 16, archive.len() as u32].map(u32::to_le_bytes).concat();
        directory.extend([&b"PK\x01\x02\x14\x03"[..], &facts, &[0; 6], &place, entry.name.as_bytes()].concat());
        archive.extend([&b"PK\x03\x04"[..], &facts, entry.name.as_bytes(), &packed].concat());
    }
    let counts = [0, 0, entries.len() as u16, entries.len() as u16].map(u16::to_le_bytes).concat();
    let place = [directory.len() as u32, archive.len() as u32].map(u32::to_le_bytes).concat();
    [&archive[..], &directory, b"PK\x05\x06", &counts, &place, &[0; 2]].concat()
}

/// The traces of `in`, each under `prefix`.
fn traces(scratch: &Scratch, prefix: &str) -> Vec<Entry> {
    let of = |name: &String| entry(&format!("{prefix}{name}"), FILE, fs::read(scratch.path("in").join(name)).unwrap());
    names_in(&scratch.path("in")).iter().map(of).collect()
}

#[track_caller]
fn is_refused(scratch: &Scratch, name: &str, archive: &[u8], words: &[&str]) {
    write(&scratch.path(name), archive);
    scratch.run(&["merge", name, "--out", "refused"]).exits(1).says(&[name]).says(words);
    assert!(!scratch.path("refused").exists());
}

#[test]
fn every_kind_of_archive_merges_as_its_folder_does() {
    let scratch = Simulation::default().merged();
    for prefix in ["", "./", "in/", "in\\"] {
        let mut entries = traces(&scratch, prefix);
        entries[1] = entry(&format!("{prefix}rank1.JSON.GZ"), FILE, gzip(&entries[1].content));
        entries.push(entry(&format!("{prefix}._rank0.json"), FILE, APPLE_DOUBLE));
        entries.push(entry("__MACOSX/in/._rank0.json", FILE, APPLE_DOUBLE));
        entries.push(entry(&format!("{prefix}latest.json"), SYMBOLIC_LINK, "rank3.json"));
        let plain = tar(&entries);
        for (name, archive) in [
            ("t.zip", zip(&entries, Claims::default())),
            ("t.tgz", gzip(&plain)),
            ("t.tar.zst", zstd::encode_all(&plain[..], 1).unwrap()),
            ("download", plain),
        ] {
            write(&scratch.path(name), archive);
            merges_alike(&scratch, &[name], &[&format!("latest.json repeats {name}/")]);
        }
    }
    merges_alike(&scratch, &["in", "t.zip", "t.tgz"], &["counts once"]);
}

#[test]
fn real_tars_of_host_folders_with_links_and_of_a_session_merge() {
    let scratch = Scratch::with_two_hosts();
    scratch.merge().exits(0);
    ["graph.pb", "op_log.pb"].iter().for_each(|name| fs::remove_file(scratch.path("in/b").join(name)).unwrap());
    symlink("../a/graph.pb", scratch.path("in/b/graph.pb")).unwrap();
    fs::hard_link(scratch.path("in/a/op_log.pb"), scratch.path("in/b/op_log.pb")).unwrap();
    symlink("b", scratch.path("in/latest")).unwrap();
    symlink(scratch.path("in/a"), scratch.path("in/first")).unwrap();
    for folder in ["in", "out"] {
        let mut pack = Command::new("tar");
        assert!(
            pack.args(["-czf", &format!("{folder}.tar.gz"), folder])
                .current_dir(scratch.path(""))
                .status()
                .unwrap()
                .success()
        );
    }
    merges_alike(&scratch, &["in.tar.gz"], &["in.tar.gz/in/latest", "in.tar.gz/in/first is a link"]);
    merges_alike(&scratch, &["out.tar.gz"], &[]);
}

#[test]
fn a_damaged_trace_is_named_by_its_place_in_the_archive() {
    let scratch = Simulation::default().write();
    let mut entries = traces(&scratch, "in/");
    entries[2].content.truncate(3000);
    write(&scratch.path("t.tar"), tar(&entries));
    scratch.run(&["merge", "t.tar", "--out", "out"]).exits(3).says(&[" t.tar/in/rank2.json is cut short"]);
}

#[test]
fn no_entry_is_written_or_read_outside_the_private_folder() {
    let scratch = Simulation::default().merged();
    write(&scratch.path("outside/kept"), "mine");
    let outside = scratch.path("outside");
    let up = "../".repeat(7);
    let mut entries = traces(&scratch, "");
    entries.extend([
        entry(&format!("{up}outside/kept"), FILE, "theirs"),
        entry(&format!("{}/kept", text(&outside)), FILE, "theirs"),
        entry("absolute", SYMBOLIC_LINK, text(&outside)),
        entry("absolute/kept", FILE, "theirs"),
        entry("relative", SYMBOLIC_LINK, format!("{up}outside")),
        entry("relative/new", SYMBOLIC_LINK, "../absolute/kept"),
        entry("hard", HARD_LINK, text(&outside.join("kept"))),
        entry("hard", FILE, "theirs"),
    ]);
    for (name, archive) in [("t.tar", tar(&entries)), ("t.zip", zip(&entries, Claims::default()))] {
        write(&scratch.path(name), archive);
        let ran = scratch.run(&["merge", name, "--out", &format!("{name}.out")]);
        assert_eq!(
            (names_in(&outside), fs::read(outside.join("kept")).unwrap()),
            (vec!["kept".into()], b"mine".into())
        );
        ran.says(&["merged: 2 hosts"]);
    }

    let mut entries = traces(&scratch, "");
    entries[3] = entry("rank3.json", SYMBOLIC_LINK, text(&scratch.path("in/rank3.json")));
    write(&scratch.path("linked.tar"), tar(&entries));
    let ran = scratch.run(&["merge", "linked.tar", "--out", "partial"]);
    ran.exits(3).says(&["linked.tar/rank3.json is a link to something that is not in the archive"]);
}

#[test]
fn an_archive_that_is_cut_short_corrupt_or_encrypted_is_refused() {
    let scratch = Simulation::default().write();
    let entries = traces(&scratch, "in/");
    let plain = tar(&entries);
    let zipped = zip(&entries, Claims::default());
    let gzipped = gzip(&plain);
    let mut flipped = zipped.clone();
    flipped[200] ^= 1;
    for (name, archive) in [
        ("half.zip", &zipped[..zipped.len() / 2]),
        ("flipped.zip", &flipped[..]),
        ("half.tar", &plain[..plain.len() / 2]),
        ("between-entries.tar", &plain[..tar(&entries[..2]).len() - 1024]),
        ("half.tgz", &gzipped[..gzipped.len() / 2]),
        ("no-checksum.tgz", &gzipped[..gzipped.len() - 4]),
    ] {
        is_refused(&scratch, name, archive, &["cut short or corrupt", "Copy it again"]);
    }
    let encrypted = zip(&entries, Claims { encrypted: true, ..Claims::default() });
    is_refused(&scratch, "secret.zip", &encrypted, &["is encrypted", "password"]);
    let bzip2 = zip(&entries, Claims { method: Some(12), ..Claims::default() });
    is_refused(&scratch, "bzip2.zip", &bzip2, &["other than deflate", "Unpack it"]);
    is_refused(&scratch, "t.tar.xz", b"\xfd7zXZ\x00\x00", &["compressed with xz"]);
}

#[test]
fn bombs_are_refused_before_they_are_unpacked_and_inner_archives_stay_closed() {
    let scratch = Simulation::default().merged();
    let zeros = [entry("zeros.json", FILE, vec![0; 17 << 20])];
    let words = ["more than 250 times its size"];
    is_refused(&scratch, "t.tar.zst", &zstd::encode_all(&tar(&zeros)[..], 1).unwrap(), &words);
    let small = [entry("a.json", FILE, [0; 1000])];
    is_refused(&scratch, "large.zip", &zip(&small, Claims { size: Some(1 << 31), ..Claims::default() }), &words);
    is_refused(&scratch, "lying.zip", &zip(&small, Claims { size: Some(10), ..Claims::default() }), &["corrupt"]);
    let deep = [entry(&["a"; 70].join("/"), FILE, "")];
    is_refused(&scratch, "deep.zip", &zip(&deep, Claims::default()), &["deeper than the limit of 64"]);

    let mut entries = traces(&scratch, "");
    entries.push(entry("inner.zip", FILE, zip(&entries, Claims::default())));
    write(&scratch.path("outer.tar"), tar(&entries));
    merges_alike(&scratch, &["outer.tar"], &["Passed over 1 archive: outer.tar/inner.zip"]);
}
