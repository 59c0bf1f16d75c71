//! `status` and `sessions`.

use fleetprof_analysis::{
    answers::status::{FleetStatus, SessionList},
    render,
};
use fleetprof_proto::v1::ListSessionsRequest;

use super::watch;
use crate::{
    args::{ListArgs, ListFormat, StatusArgs},
    client::Client,
    output::{self, Outcome},
    settings::Settings,
};

pub(crate) async fn sessions(args: ListArgs, settings: &Settings) -> anyhow::Result<Outcome> {
    let client = Client::from_args(&args.remote, settings).await?;
    let listed = client.sessions().list_sessions(ListSessionsRequest {}).await;
    let list = SessionList::new(&listed.map_err(|status| client.explain(status))?.into_inner().sessions);
    match args.format {
        ListFormat::Json => output::print_json(&list)?,
        ListFormat::Text => {
            output::print(render::status::sessions(&list.sessions))?;
            output::caveats(&list.caveats);
        }
    }
    Ok(Outcome::Whole)
}

pub(crate) async fn status(args: StatusArgs, settings: &Settings) -> anyhow::Result<Outcome> {
    let client = Client::from_args(&args.list.remote, settings).await?;
    if args.watch {
        return watch::run(&client, args.list.format).await;
    }
    let status = FleetStatus::new(&client.status().await?, &client.address);
    match args.list.format {
        ListFormat::Json => output::print_json(&status)?,
        ListFormat::Text => {
            output::print(render::status::fleet(&status))?;
            output::caveats(&status.caveats);
        }
    }
    Ok(Outcome::Whole)
}
