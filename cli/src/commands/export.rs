//! `export`.

use std::path::Path;

use anyhow::Context;
use fleetprof_analysis::Export;
use fleetprof_common::Error;

use crate::{
    args::ExportArgs,
    output::{self, Outcome, UsageError},
    settings::Settings,
};

pub(crate) fn run(args: ExportArgs, settings: &Settings) -> anyhow::Result<Outcome> {
    let options = [("step", args.step.map(|step| step.to_string())), ("select", args.select)];
    let parameters =
        [args.filter.parameters(), options.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()]
            .concat();
    let export = Export::parse(&args.to, parameters.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    let (export, opened) = (export.map_err(|error| UsageError(error.to_string()))?, args.source.open(settings)?);

    // The file appears whole or not at all, and may even replace the profile that it is made from.
    let folder = args.out.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new()
        .prefix(".fleetprof")
        .make_in(folder, |path| std::fs::File::create_new(path))
        .map_err(Error::writing(&args.out))?;
    let caveats = export.write(opened.profile, draft.path())?;
    draft
        .persist(&args.out)
        .with_context(|| format!("cannot write {}. Give --out a file's path", args.out.display()))?;
    output::caveats(&caveats);
    output::print_path(&args.out).map(|()| Outcome::Whole)
}
