//! The shell, fed from a pipe. The terminal is tried in frameworks/test_terminal.py.

use std::fs::File;

use crate::{
    support::{Ran, assert_holds, command},
    traces::*,
};

fn shell(scratch: &Scratch, args: &[&str], input: &str) -> Ran {
    write(&scratch.path("input"), input);
    Ran::of(
        command(&[&["shell"], args].concat())
            .current_dir(scratch.0.path())
            .stdin(File::open(scratch.path("input")).unwrap()),
    )
}

fn totals(ran: &Ran) -> Vec<&str> {
    ran.text()
        .lines()
        .filter_map(|line| line.strip_prefix("_TFProfRoot (--/"))
        .map(|rest| rest.split([',', ')']).next().unwrap())
        .collect()
}

#[test]
fn set_and_host_last_and_a_commands_own_options_do_not() {
    let scratch = Scratch::with_two_hosts();
    scratch.merge().exits(0);
    let input = "\u{feff}scope\r\n# don't mind this\n\nhost b\ngraph\nscope -host a\nset -select bytes -max_depth=1\nscope\n\
                 scope -select 'params'\nhost all\nscope -step -1\nadvise\nset\nhelp\nquit\nscope\n";
    let ran = shell(&scratch, &["out"], input).exits(0);
    assert_eq!(totals(&ran), ["322us", "211us", "111us", "24B", "12 params", "48B"]);
    assert_holds(ran.text(), &["JobChecker:", "-select                     bytes", "-min_micros N"]);
    assert_eq!(ran.stderr, "");
}

#[test]
fn a_bad_line_changes_nothing_and_stops_nothing() {
    let scratch = Scratch::with_two_hosts();
    let files = ["--graph_path=in/a/graph.pb", "--run_meta_path", "in/a/run_meta_1.pb,in/b/run_meta_1.pb"];
    let input = "host c\nset -select bytes -max_depth x\nscopes\nop -bogus 1\nscope -show_name_regexes (\nop 3\nscope -hide 'x\nscope\nscope -host b -select params";
    let ran = shell(&scratch, &files, input).exits(1);
    assert_eq!(totals(&ran), ["322us", "12 params"]);
    ran.says(&[
        "no host 'c'",
        "whole number",
        "no command 'scopes'",
        "no option 'bogus'",
        "regular expression",
        "7 commands failed, on line 1-7",
    ]);
}
