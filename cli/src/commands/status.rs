//! `status` and `sessions`.

use fleetprof_analysis::{
    answers::status::{FleetStatus, SessionList},
    render,
};
use fleetprof_proto::v1::ListSessionsRequest;

use super::watch;
use crate::{
    args::{StatusArgs, TableArgs, TableFormat},
    client::Client,
    output::{self, Outcome},
    settings::Settings,
};

pub(crate) async fn sessions(args: TableArgs, settings: &Settings) -> anyhow::Result<Outcome> {
    let client = Client::from_args(&args.remote, settings).await?;
    let listed = client.sessions().list_sessions(ListSessionsRequest {}).await;
    let list = SessionList::new(&listed.map_err(|status| client.explain(status))?.into_inner().sessions);
    match args.format {
        TableFormat::Json => output::print_json(&list)?,
        TableFormat::Csv => output::print(render::csv::sessions(&list))?,
        TableFormat::Text => output::print(render::status::sessions(&list.sessions))?,
    }
    if args.format != TableFormat::Json {
        output::caveats(&list.caveats);
    }
    Ok(Outcome::Whole)
}

pub(crate) async fn status(args: StatusArgs, settings: &Settings) -> anyhow::Result<Outcome> {
    let client = Client::from_args(&args.table.remote, settings).await?;
    if args.watch {
        return watch::run(&client, args.table.format).await;
    }
    let status = FleetStatus::new(&client.status().await?, &client.address);
    match args.table.format {
        TableFormat::Json => output::print_json(&status)?,
        TableFormat::Csv => output::print(render::csv::fleet(&status))?,
        TableFormat::Text => output::print(render::status::fleet(&status))?,
    }
    if args.table.format != TableFormat::Json {
        output::caveats(&status.caveats);
    }
    Ok(Outcome::Whole)
}
