//! Tamper detection by `audit verify`.

use std::fs;

use crate::harness::*;

/// Records a journal of two finished chains, the first of which has several segments. Returns the
/// environment and its configuration.
fn record_journal(settings: &str) -> (TestEnvironment, String) {
    let config = format!(
        "[audit]\nfile_size = '1KiB'\n{settings}\n[servers.s]\ncommand = '${{trunkline}}'\nargs = ['sample']"
    );
    let env = TestEnvironment::new(&config);
    let mut client = TestClient::start(&env, Transport::Stdio, Era::Modern);
    for _ in 0..4 {
        client.call_tool("s__time", json!({}));
    }
    drop(client);
    env.run_command(&["call", "s__time"]);
    (env, config)
}

/// Runs `audit verify` while `file` is replaced by `contents`, or deleted if that is `None`, and
/// then restores the file. Returns the exit code and the output.
fn verify_with_replaced_file(
    env: &TestEnvironment,
    file: &std::path::Path,
    contents: Option<&[u8]>,
    options: &[&str],
) -> (i32, String) {
    let original = fs::read(file).unwrap();
    contents.map_or_else(|| fs::remove_file(file), |contents| fs::write(file, contents)).unwrap();
    let result = env.verify_journal(options);
    fs::write(file, original).unwrap();
    result
}

#[test]
fn any_modified_byte_is_detected_and_its_record_is_reported() {
    let (env, _) = record_journal("");
    let file = &env.list_journal_files()[1];
    let bytes = fs::read(file).unwrap();
    for index in 0..bytes.len() {
        let mut modified = bytes.clone();
        modified[index] ^= [1, 0x20, 0x80][index % 3];
        let (exit_code, output) = verify_with_replaced_file(&env, file, Some(&modified), &[]);
        let line = bytes[..index].iter().filter(|byte| **byte == b'\n').count() + 1;
        assert!(
            exit_code == 1
                && output
                    .contains(&format!("{}:{line}: record", file.file_name().unwrap().display())),
            "byte {index}: {output}"
        );
    }
    assert_eq!(env.verify_journal(&[]).0, 0);
}

#[test]
fn removed_swapped_or_inserted_record_or_segment_is_detected() {
    let (env, _) = record_journal("");
    let files = env.list_journal_files();
    for file in &files[..2] {
        let text = fs::read_to_string(file).unwrap();
        let lines: Vec<&str> = text.split_inclusive('\n').collect();
        for index in 0..lines.len() {
            let mut removed = lines.clone();
            let mut swapped = lines.clone();
            let mut inserted = lines.clone();
            removed.remove(index);
            swapped.swap(index, (index + 1) % lines.len());
            inserted.insert(index, lines[index]);
            for modified in [removed, swapped, inserted] {
                assert_eq!(
                    verify_with_replaced_file(&env, file, Some(modified.concat().as_bytes()), &[])
                        .0,
                    1,
                    "{modified:?}"
                );
            }
        }
        assert_contains_all(
            &verify_with_replaced_file(&env, file, None, &[]).1,
            &["bad:", "missing"],
        );
    }
    fs::rename(&files[0], files[0].with_file_name("other.jsonl")).unwrap();
    assert_contains_all(&env.verify_journal(&[]).1, &["other.jsonl", "missing"]);
}

#[test]
fn saved_head_detects_a_truncated_rewritten_or_missing_chain() {
    let (env, _) = record_journal("");
    let head = env.run_for_stdout(&["audit", "head"]);
    let last = env.list_journal_files().pop().unwrap();
    let options = ["--head", head.trim()];
    let text = fs::read_to_string(&last).unwrap();
    let (prefix, tail) = text.split_at(text.trim_end().rfind('\n').unwrap() + 1);
    let contents = tail[..tail.rfind(r#","hash":"#).unwrap()].replace(r#""ok""#, r#""error""#);
    let previous = &prefix[prefix.len() - 67..prefix.len() - 3];
    let hash = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(format!("{previous}{contents}")));
    let rewritten = format!("{prefix}{contents},\"hash\":\"{hash}\"}}\n");
    let partial_record = &text[..text.len() - 20];
    for (modified, cause) in [
        (Some(prefix), "truncated"),
        (Some(partial_record), "truncated"),
        (Some(&rewritten), "rewritten"),
        (None, "missing"),
    ] {
        assert_eq!(verify_with_replaced_file(&env, &last, modified.map(str::as_bytes), &[]).0, 0);
        let (exit_code, output) =
            verify_with_replaced_file(&env, &last, modified.map(str::as_bytes), &options);
        assert!(exit_code == 1 && output.contains(cause), "{output}");
    }
    assert_contains_all(
        &verify_with_replaced_file(&env, &last, Some(partial_record.as_bytes()), &[]).1,
        &["half-written", "ok:"],
    );
    env.run_command(&["call", "s__time"]);
    fs::write(env.path("head"), format!("\u{feff}{}\r\n", head.trim())).unwrap();
    assert_eq!(
        [
            env.verify_journal(&options).0,
            env.verify_journal(&["--head", "head"]).0,
            env.verify_journal(&["--head", head.rsplit_once(',').unwrap().0]).0
        ],
        [0, 0, 2]
    );
}

#[test]
fn empty_segment_or_forged_retention_record_cannot_hide_a_loss_from_a_saved_head() {
    let (env, _) = record_journal("");
    let head = env.run_for_stdout(&["audit", "head"]);
    let files = env.list_journal_files();
    let options = ["--head", head.trim()];
    let (second_chain, first_chain) = files.split_last().unwrap();
    for file in &first_chain[1..] {
        fs::remove_file(file).unwrap();
    }
    fs::write(
        first_chain[1].to_str().unwrap().rsplit_once('-').unwrap().0.to_owned() + "-9999.jsonl",
        "",
    )
    .unwrap();
    assert_contains_all(&env.verify_journal(&options).1, &["bad:", "missing"]);

    let text = fs::read_to_string(second_chain).unwrap();
    let last = Message::new(text.lines().last().unwrap());
    let [time, id, previous] = ["time", "id", "hash"].map(|key| last[key].as_str().unwrap());
    let contents = format!(
        r#"{{"time":"{time}","id":"{id}0","type":"retention","removed_through":"2999-01-01T00:00:00.000000Z""#
    );
    let hash = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(format!("{previous}{contents}")));
    for file in &env.list_journal_files() {
        fs::remove_file(file).unwrap();
    }
    assert_contains_all(&env.run_for_stderr(&["audit", "verify"]), &["there is no journal"]);
    fs::write(second_chain, format!("{text}{contents},\"hash\":\"{hash}\"}}\n")).unwrap();
    assert_contains_all(&env.verify_journal(&options).1, &["bad:", "--allow-removed"]);
    assert_eq!(env.verify_journal(&["--head", head.trim(), "--allow-removed"]).0, 0);
}

#[test]
fn unkeyed_chain_fails_verification_when_a_key_is_configured() {
    let (env, config) = record_journal("key = 'the first of two keys'");
    assert_eq!(env.verify_journal(&[]).0, 0);
    env.write_config(&config.replace("key = 'the first of two keys'", ""));
    assert_contains_all(&env.verify_journal(&[]).1, &["bad:", "`audit.former_keys`"]);
    env.run_command(&["call", "s__time"]);
    env.write_config(
        &config
            .replace(
                "key = 'the first",
                "key = 'the second of two keys'\nformer_keys = ['the first",
            )
            .replace("keys'\n[", "keys']\n["),
    );
    assert_contains_all(&env.verify_journal(&[]).1, &["bad:", "the chain has no key"]);
    assert_eq!(env.verify_journal(&["--allow-unkeyed"]).0, 0);
}

#[test]
fn segments_removed_by_retention_are_not_reported_missing() {
    let (env, config) = record_journal("");
    let head = env.run_for_stdout(&["audit", "head"]);
    let old_segments = env.list_journal_files();
    fs::write(env.path("other.toml"), &config).unwrap();
    env.run_command(&["call", "s__time", "--config", "other.toml"]);
    env.write_config(&config.replace("[audit]", "[audit]\nretain = '1s'"));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.call_tool("s__time", json!({}));
    wait_until(|| {
        old_segments.iter().all(|config| !config.exists()) && env.list_audit_records(&[]).len() == 1
    });
    drop(client);
    env.run_command(&["call", "s__time"]);
    let (exit_code, output) = env.verify_journal(&["--head", head.trim()]);
    assert!(exit_code == 0 && output.contains("`retain` has removed"), "{output}");
    let head = env.run_for_stdout(&["audit", "head"]);
    assert_eq!(
        verify_with_replaced_file(
            &env,
            &env.list_journal_files().pop().unwrap(),
            None,
            &["--head", head.trim()]
        )
        .0,
        1
    );
}
