//! The demo, options and settings.

use std::net::TcpListener;

use crate::{
    support::{Cluster, Ran, assert_holds, command, named, run},
    traces::*,
};

#[test]
fn the_demo_says_where_its_data_comes_from_and_keeps_a_profile() {
    let scratch = Scratch::new();
    let demo = scratch.run(&["demo", "--out", "out"]).exits(0);
    assert_holds(
        demo.text(),
        &[
            "This job is made up",
            "Verdict: straggler\nRank 6 on node-b",
            "): compute on rank 6",
            "): bubble",
            "): communication",
            "Layout: data 4 × pipeline 2.",
            "`fleetprof ui out`",
        ],
    );
    assert!(demo.text().lines().count() <= 24, "{}", demo.text());
    let kept = scratch.ask("diagnose", &[]);
    assert_eq!(kept["findings"][0]["ranks"], serde_json::json!([6]));
    assert_eq!(kept["caveats"], serde_json::json!([]));
}

#[test]
fn options_work_in_both_spellings() {
    let scratch = Scratch::with_two_hosts();
    scratch.merge().exits(0);
    let ours = scratch.run(&["scope", "out", "--max-depth", "2", "--step=-1", "--account-displayed-op-only"]).exits(0);
    let theirs =
        scratch.run(&["scope", "out", "-max_depth", "2", "-step", "-1", "-account_displayed_op_only", "true"]).exits(0);
    assert_eq!(ours.text(), theirs.text());
    assert_eq!(ours.text().lines().nth(1), Some("_TFProfRoot (--/20us, --/0us, --/20us)"));
}

#[test]
fn bad_options_name_the_cause_and_the_fix() {
    let scratch = Scratch::with_two_hosts();
    scratch.merge().exits(0);
    for (args, code, words) in [
        (&["-account_type_regexes", "("][..], 2, &["'(' is not a regular expression", "Escape"][..]),
        (
            &["-max_depth", "deep", "-order_by", "size"],
            2,
            &["max_depth takes a whole number", "order_by takes one of name, micros"],
        ),
        (&["-select", "time"], 2, &["no column 'time'", "micros"]),
        (&["-max_dept", "3"], 2, &["--max-depth"]),
        (&["--format", "xml"], 2, &["text, json, csv or proto"]),
        (&["-step", "9"], 1, &["no step 9", "1-2"]),
        (&["--host", "c"], 1, &["no host 'c'", "a, b"]),
        (&["--on", "c"], 1, &["'c'", "a, b"]),
        (&["--rank", "0"], 1, &["no rank 0", "--host"]),
    ] {
        assert_eq!(scratch.run(&[&["op", "out"], args].concat()).exits(code).says(words).text(), "");
    }
    scratch.merge().exits(1).says(&["not an empty folder"]);
    assert_eq!(scratch.micros(&[]), 322);
    scratch.run(&["merge", "absent", "--out", "new"]).exits(1).says(&["absent", "Check the path"]);
}

#[test]
fn an_unreachable_aggregator_is_named() {
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    for args in [&["status"][..], &["capture"], &["sessions"], &["stop", "x"], &["op", "x"]] {
        run(&[args, &["--aggregator", &closed]].concat()).exits(1).says(&[&closed, "refused", "fleetprof aggregator"]);
    }
    let cluster = Cluster::start();
    run(&["status", "--aggregator", &cluster.http]).exits(1).says(&["grpc address"]);
    run(&["status", "--aggregator", "nowhere"]).exits(2).says(&["HOST:PORT"]);
    run(&["status"]).exits(2).says(&["--aggregator"]);
}

#[test]
fn settings_come_from_the_file_then_the_environment_then_flags() {
    let (cluster, scratch) = (Cluster::start(), Scratch::new());
    let file = scratch.path("settings.toml");
    write(&file, format!("\u{feff}aggregator = '{}'\r\nhost_name = 'from-file'\r\n", cluster.address));
    for (host, variable, flags) in
        [("from-file", "", &[][..]), ("007", "007", &[]), ("from-flag", "007", &["--host-name", "from-flag"])]
    {
        let mut agent = command(&["agent", "--config", file.to_str().unwrap()]);
        agent.args(flags).env("FLEETPROF_HOST_NAME", variable).env("FLEETPROF_STATE_DIR", scratch.path(host));
        let _agent = cluster.join(host, agent.stderr(std::process::Stdio::null()));
        assert_eq!(named(&cluster.status(), host)["connected"], true);
    }
    write(&file, "agregator = 'x'");
    scratch.run(&["agent", "--config", "settings.toml"]).exits(2).says(&["settings.toml", "agregator", "aggregator"]);
    Ran::of(command(&["status"]).env("FLEETPROF_SPOOL_MB", "lots")).exits(2).says(&["spool_mb", "lots"]);
    run(&["agent", "--host-name", "../up", "--spool-mb", "0"]).exits(2).says(&["--aggregator", "../up", "spool_mb"]);
}

#[test]
fn the_default_of_a_flag_does_not_hide_a_setting() {
    let scratch = Scratch::new();
    write(&scratch.path("settings.toml"), "spool_mb = 0\nlisten = 'from-file'");
    scratch.run(&["agent", "--config", "settings.toml"]).exits(2).says(&["spool_mb is 0"]);
    scratch.run(&["--config", "settings.toml", "aggregator"]).exits(2).says(&["listen is 'from-file'"]);
    let flags = ["aggregator", "--config", "settings.toml", "--listen", "from-flag"];
    scratch.run(&flags).exits(2).says(&["listen is 'from-flag'"]);
}

#[test]
fn every_bad_setting_is_told_at_once() {
    let scratch = Scratch::new();
    write(
        &scratch.path("types.toml"),
        "cache_mb = 'big'\nmax_hosts = 0\nmax_profile_mb = 'all'\numask = '9'\nsize = 1",
    );
    let words = ["cache_mb", "max_hosts", "max_profile_mb", "umask is '9'", "unknown settings: size"];
    scratch.run(&["status", "--config", "types.toml"]).exits(2).says(&words);

    let flags = ["--listen", "a", "--stock-listen", "b", "--retention-gb", "0", "--dial-allow", "*", "--tls-key", "k"];
    let words = ["listen is 'a'", "stock_listen is 'b'", "retention_gb is 0", "dial_allow holds '*'", "tls_cert"];
    scratch.run(&[&["aggregator"], &flags[..]].concat()).exits(2).says(&words);
    assert!(!scratch.path("fleetprof-sessions").exists());

    let mut agent = command(&["agent", "--dial-allow", "*"]);
    Ran::of(agent.env("FLEETPROF_PROFILER_SERVICE", "one,two")).exits(2).says(&["'one'", "'two'", "dial_allow"]);
}

#[test]
fn the_sample_settings_are_valid_with_every_line_uncommented() {
    let sample = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../config/fleetprof.toml")).unwrap();
    let settings: Vec<&str> =
        sample.lines().filter_map(|line| line.strip_prefix('#')).filter(|line| !line.starts_with(' ')).collect();
    assert!(settings.len() > 10);
    let scratch = Scratch::with_two_hosts();
    write(&scratch.path("all.toml"), settings.join("\n"));
    scratch.run(&["merge", "in", "--out", "out", "--config", "all.toml"]).exits(0);
}

#[test]
fn an_open_address_needs_insecure() {
    Scratch::new().run(&["aggregator", "--listen", "0.0.0.0:0"]).exits(2).says(&["--insecure"]);
}

#[test]
fn bash_completes_commands_and_flags_and_the_version_is_told() {
    let scratch = Scratch::new();
    write(&scratch.path("script"), scratch.run(&["completions", "bash"]).exits(0).stdout);
    let complete = r#"source ./script; COMP_WORDS=(fleetprof diagnose --ht); COMP_CWORD=2; _fleetprof fleetprof --ht diagnose; echo "$COMPREPLY""#;
    let bash =
        std::process::Command::new("bash").args(["-c", complete]).current_dir(scratch.path("")).output().unwrap();
    assert_eq!(bash.stdout, b"--html\n");
    assert_eq!(scratch.run(&["--version"]).exits(0).text(), concat!("fleetprof ", env!("CARGO_PKG_VERSION"), "\n"));
}
