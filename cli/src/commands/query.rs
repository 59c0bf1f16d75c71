//! Queries, on local files or through an aggregator.

use anyhow::bail;
use fleetprof_analysis::{Query, QueryError};
use fleetprof_common::Profile;
use fleetprof_proto::tensorflow::ProfileSessionDataRequest;

use crate::{
    args::QueryArgs,
    client::Client,
    output::{self, Outcome, UsageError},
    settings::Settings,
};

pub(crate) fn run(
    tool: &str,
    args: QueryArgs,
    mut parameters: Vec<(String, String)>,
    settings: &Settings,
) -> anyhow::Result<Outcome> {
    let lists = [("host", &args.host), ("on", &args.on), ("rank", &args.rank)];
    parameters.extend(
        lists.into_iter().filter(|(_, names)| !names.is_empty()).map(|(key, names)| (key.into(), names.join(","))),
    );
    parameters.push(("format".into(), args.format.clone()));
    let query = Query::parse(tool, parameters.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    let query = query.map_err(|error: QueryError| UsageError(error.to_string()))?;

    // An aggregator that only the settings name does not take over a path that exists.
    let is_remote = args.remote.aggregator.is_some() || (settings.agent.aggregator.is_some() && !args.profile.exists());
    let (bytes, caveats) = if is_remote {
        crate::block_on(async {
            ask(&Client::from_args(&args.remote, settings).await?, &args.profile.to_string_lossy(), tool, parameters)
                .await
        })?
    } else {
        let answer = query.answer(&Profile::open(&args.profile)?)?;
        (answer.bytes, answer.caveats)
    };
    output::print(bytes)?;
    if args.format != "json" {
        output::caveats(&caveats);
    }
    Ok(Outcome::Whole)
}

/// The answer and its caveats.
pub(super) async fn ask(
    client: &Client,
    id: &str,
    tool: &str,
    parameters: Vec<(String, String)>,
) -> anyhow::Result<(Vec<u8>, Vec<String>)> {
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
    Ok((reply.output, reply.caveats))
}
