//! Queries, on local files or through an aggregator.

use anyhow::bail;
use fleetprof_aggregator::{merge::Kept, report_page};
use fleetprof_analysis::{Answer, Format, Query, QueryError, Report, Tool, answers::diff::Gate, write_derived_tables};
use fleetprof_common::Caveat;
use fleetprof_files::Error;
use fleetprof_proto::tensorflow::ProfileSessionDataRequest;
use fleetprof_store::Profile;

use crate::{
    args::{DeriveArgs, DiagnoseArgs, DiffArgs, Parameters, QueryArgs, SourceArgs, as_pairs},
    client::Client,
    output::{self, Outcome},
    runtime::block_on,
    settings::Settings,
};

pub(super) fn parse(tool: Tool, parameters: &Parameters) -> Result<Query, QueryError> {
    Query::parse(tool.name(), as_pairs(parameters))
}

/// `options` are the tool's own.
pub(crate) fn run(tool: Tool, args: QueryArgs, options: Parameters, settings: &Settings) -> anyhow::Result<Outcome> {
    let parameters = [args.parameters(), options].concat();
    let query = parse(tool, &parameters)?;
    // An aggregator touches no files for a peer, so a query that does is answered here, from a copy of the session.
    let answer = match args.source.session_id(settings).filter(|_| !query.uses_files()) {
        Some(id) => block_on(async {
            ask(&Client::from_args(&args.source.remote, settings).await?, &id, tool.name(), parameters).await
        })?,
        None => {
            let kept = if query.needs_only_sums() { Kept::Sums } else { Kept::Events };
            query.answer(&args.source.open_keeping(kept, settings)?.profile)?
        }
    };
    deliver(answer).map(|()| Outcome::Whole)
}

pub(crate) fn diagnose(args: DiagnoseArgs, settings: &Settings) -> anyhow::Result<Outcome> {
    let Some(report_path) = args.html else { return run(Tool::Diagnose, args.query, Vec::new(), settings) };
    let source = &args.query.source;
    let query = parse(Tool::Diagnose, &args.query.parameters())?;
    let opened = source.open(settings)?;
    let title = source.profile.as_deref().and_then(|path| path.file_name()).unwrap_or_default().to_string_lossy();
    let report = Report::new(opened.profile, &title, &query)?;
    let page = report_page(&title, &report);
    deliver(Answer { file: Some((report_path, page.into())), ..report.answer }).map(|()| Outcome::Whole)
}

pub(crate) fn diff(args: DiffArgs, settings: &Settings) -> anyhow::Result<Outcome> {
    let mut parameters = args.filter.parameters();
    parameters.push(("format".into(), args.format));
    parameters.push(("limit".into(), args.limit.to_string()));
    let query = parse(Tool::Diff, &parameters)?;
    let source = |path| SourceArgs { profile: Some(path), remote: args.remote.clone(), ..SourceArgs::default() };
    let [before, after] = [args.before, args.after].map(source);
    // A gate needs the figures, and an aggregator sends only its rendered answer.
    let session_ids = before.session_id(settings).zip(after.session_id(settings)).filter(|_| args.fail_above.is_none());
    if let Some((before_id, after_id)) = session_ids {
        parameters.push(("before".into(), before_id));
        let answer = block_on(async {
            ask(&Client::from_args(&args.remote, settings).await?, &after_id, Tool::Diff.name(), parameters).await
        })?;
        return deliver(answer).map(|()| Outcome::Whole);
    }
    let diff = query.compare(&before.open(settings)?.profile, &after.open(settings)?.profile)?;
    deliver(query.render_diff(&diff))?;
    Ok(args.fail_above.map_or(Outcome::Whole, |limit| tell_gate(diff.gate(limit), limit)))
}

fn tell_gate(gate: Gate, limit: f64) -> Outcome {
    match gate {
        Gate::Passed => Outcome::Whole,
        Gate::Undecided { percent } => {
            let doubt = "noise or an untypical step could explain that, so this passes. Capture more steps";
            output::tell(
                "caveat",
                &format!("The step is {percent:.1}% slower, above the limit of {limit}%, but {doubt}."),
            );
            Outcome::Whole
        }
        Gate::Failed { percent } => {
            output::tell("failed", &format!("The step is {percent:.1}% slower, and the limit is {limit}%."));
            Outcome::Slower
        }
    }
}

pub(crate) fn derive(args: DeriveArgs) -> anyhow::Result<Outcome> {
    output::caveats(write_derived_tables(&Profile::open(&args.profile)?, &args.out)?);
    Ok(Outcome::Whole)
}

pub(super) fn deliver(answer: Answer) -> anyhow::Result<()> {
    if let Some((path, bytes)) = answer.file {
        crate::privacy::write(&path, &bytes).map_err(Error::writing(&path))?;
        output::tell("wrote", &path.display().to_string());
    }
    match answer.format {
        Format::Proto => output::print_binary(&answer.bytes)?,
        Format::Text | Format::Json | Format::Csv => output::print(answer.bytes)?,
    }
    if answer.format != Format::Json {
        output::caveats(&answer.caveats);
    }
    Ok(())
}

pub(super) async fn ask(client: &Client, id: &str, tool: &str, parameters: Parameters) -> anyhow::Result<Answer> {
    let request = ProfileSessionDataRequest {
        session_id: id.into(),
        tool_name: tool.into(),
        parameters: parameters.into_iter().collect(),
        ..Default::default()
    };
    let reply =
        client.analysis().get_session_tool_data(request).await.map_err(|status| client.explain(status))?.into_inner();
    if !reply.error_message.is_empty() {
        bail!("{}", reply.error_message);
    }
    Ok(Answer {
        // The protocol calls text a blob.
        format: Format::from_name(&reply.output_format).unwrap_or(Format::Text),
        bytes: reply.output,
        file: None,
        caveats: reply.caveats.into_iter().map(Caveat::Quoted).collect(),
    })
}

pub(super) async fn ask_in(client: &Client, id: &str, tool: Tool, format: Format) -> anyhow::Result<Answer> {
    ask(client, id, tool.name(), vec![("format".into(), format.name().into())]).await
}
