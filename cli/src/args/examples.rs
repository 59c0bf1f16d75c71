//! The example at the end of each command's help.

const EXAMPLES: [(&str, &str); 29] = [
    ("demo", "demo --out profile"),
    ("aggregator", "aggregator --listen 0.0.0.0:7420 --token-file token --repository-root /data/profiles"),
    ("agent", "agent --aggregator head:7420 --token-file token"),
    ("run", "run --out profile -- torchrun --nproc-per-node 2 train.py"),
    ("attach", "attach 4711 4712 --out profile"),
    ("stand-in", "stand-in --aggregator head:7420 --state-dir /tmp/agent"),
    ("status", "status --aggregator head:7420 --watch"),
    ("capture", "capture --aggregator head:7420 --steps 10 --session-id first"),
    ("sessions", "sessions --aggregator head:7420"),
    ("stop", "stop first --aggregator head:7420"),
    ("fetch", "fetch first --aggregator head:7420 --out profile"),
    ("merge", "merge traces/ --out profile"),
    ("diagnose", "diagnose profile --html ticket.html"),
    ("steps", "steps profile --rank 3 --each-step"),
    ("collectives", "collectives profile --host node-b"),
    ("diff", "diff before after --fail-above 5"),
    ("hosts", "hosts profile --format json"),
    ("top", "top profile --host node-b --limit 10"),
    ("scope", "scope profile --max-depth 3 --order-by micros"),
    ("graph", "graph profile --start-name-regexes loss --max-depth 2"),
    ("op", "op profile --select micros,bytes --order-by micros"),
    ("code", "code profile --min-micros 1000"),
    ("advise", "advise profile"),
    ("shell", "shell profile"),
    ("ui", "ui profile other-profile"),
    ("export", "export profile --to perfetto --out profile.pftrace"),
    ("derive", "derive profile --out tables"),
    ("authority", "authority --token-file token"),
    ("completions", "completions bash"),
];

pub(super) fn added_to(command: clap::Command) -> clap::Command {
    command.mut_subcommands(|subcommand| match EXAMPLES.iter().find(|(name, _)| *name == subcommand.get_name()) {
        Some((_, example)) => subcommand.after_help(format!("Example: fleetprof {example}")),
        None => subcommand,
    })
}

#[cfg(test)]
mod tests {
    use crate::args::command;

    #[test]
    fn every_command_has_an_example_that_parses_as_that_command() {
        for subcommand in command().get_subcommands() {
            let example = subcommand.get_after_help().unwrap_or_else(|| panic!("{subcommand} has none")).to_string();
            let parsed = command().try_get_matches_from(example.split(' ').skip(1)).unwrap();
            assert_eq!(parsed.subcommand_name(), Some(subcommand.get_name()));
        }
    }
}
