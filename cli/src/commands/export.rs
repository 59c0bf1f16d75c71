//! `export`.

use std::path::Path;

use anyhow::Context;
use fleetprof_analysis::Export;
use fleetprof_files::Error;

use crate::{
    args::{ExportArgs, as_pairs},
    output::{self, Outcome},
    settings::Settings,
};

pub(crate) fn run(args: ExportArgs, settings: &Settings) -> anyhow::Result<Outcome> {
    let mut parameters = args.filter.parameters();
    parameters.extend(args.step.map(|step| ("step".into(), step.to_string())));
    parameters.extend(args.select.map(|column| ("select".into(), column)));
    let export = Export::parse(&args.to, as_pairs(&parameters))?;
    let opened = args.source.open(settings)?;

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
