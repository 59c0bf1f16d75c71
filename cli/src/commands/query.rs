//! Queries, on local files or through an aggregator.

use anyhow::bail;
use fleetprof_analysis::{Answer, Explorer, Format, Query, Tool};
use fleetprof_common::Error;
use fleetprof_proto::tensorflow::ProfileSessionDataRequest;

use crate::{
    args::{DiagnoseArgs, DiffArgs, Parameters, QueryArgs, SourceArgs},
    client::Client,
    output::{self, Outcome, UsageError},
    settings::Settings,
};

pub(super) fn parse(tool: &str, parameters: &Parameters) -> Result<Query, UsageError> {
    Query::parse(tool, parameters.iter().map(|(key, value)| (key.as_str(), value.as_str())))
        .map_err(|error| UsageError(error.to_string()))
}

pub(crate) fn run(tool: Tool, args: QueryArgs, options: Parameters, settings: &Settings) -> anyhow::Result<Outcome> {
    let parameters = [args.filter.parameters(), vec![("format".into(), args.format)], options].concat();
    let query = parse(tool.name(), &parameters)?;
    let answer = match args.source.session_id(settings).filter(|_| !query.uses_files()) {
        Some(id) => crate::block_on(async {
            ask(&Client::from_args(&args.source.remote, settings).await?, &id, tool.name(), parameters).await
        })?,
        None => query.answer(&args.source.open(settings)?.profile)?,
    };
    deliver(answer).map(|()| Outcome::Whole)
}

pub(crate) fn diagnose(
    DiagnoseArgs { query: args, html }: DiagnoseArgs,
    settings: &Settings,
) -> anyhow::Result<Outcome> {
    let Some(path) = html else { return run(Tool::Diagnose, args, Vec::new(), settings) };
    let query =
        parse(Tool::Diagnose.name(), &[args.filter.parameters(), vec![("format".into(), args.format)]].concat())?;
    let opened = args.source.open(settings)?;
    let answer = query.answer(&opened.profile)?;
    let title = args.source.profile.as_deref().and_then(|path| path.file_name()).unwrap_or_default().to_string_lossy();
    let page = Explorer::new(opened.profile)?.page(&title, &query)?;
    deliver(Answer { file: Some((path, page.into())), ..answer }).map(|()| Outcome::Whole)
}

pub(crate) fn diff(args: DiffArgs, settings: &Settings) -> anyhow::Result<Outcome> {
    let options = vec![("format".into(), args.format), ("limit".into(), args.limit.to_string())];
    let mut parameters = [args.filter.parameters(), options].concat();
    let query = parse(Tool::Diff.name(), &parameters)?;
    let source = |path| SourceArgs { profile: Some(path), remote: args.remote.clone(), ..SourceArgs::default() };
    let [before, after] = [args.before, args.after].map(source);
    let answer = match (before.session_id(settings), after.session_id(settings)) {
        (Some(before), Some(after)) => crate::block_on(async {
            parameters.push(("before".into(), before));
            ask(&Client::from_args(&args.remote, settings).await?, &after, Tool::Diff.name(), parameters).await
        })?,
        _ => query.compare(&before.open(settings)?.profile, &after.open(settings)?.profile)?,
    };
    deliver(answer).map(|()| Outcome::Whole)
}

pub(super) fn deliver(answer: Answer) -> anyhow::Result<()> {
    if let Some((path, bytes)) = answer.file {
        crate::privacy::write(&path, &bytes).map_err(Error::writing(&path))?;
        output::tell("wrote", &path.display().to_string());
    }
    match answer.format {
        Format::Proto => output::print_binary(&answer.bytes)?,
        Format::Text | Format::Json => output::print(answer.bytes)?,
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
    let format = match reply.output_format.as_str() {
        "json" => Format::Json,
        "proto" => Format::Proto,
        _ => Format::Text,
    };
    Ok(Answer { format, bytes: reply.output, file: None, caveats: reply.caveats })
}

pub(super) async fn ask_in(client: &Client, id: &str, tool: Tool, format: &str) -> anyhow::Result<Answer> {
    ask(client, id, tool.name(), vec![("format".into(), format.into())]).await
}
