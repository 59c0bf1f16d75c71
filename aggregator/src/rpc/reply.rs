//! A stored session as a `ProfileResponse`. Stock clients save only its `tool_data`, so the traces go there.

use std::{fs, path::Path};

use fleetprof_analysis::{Export, Query, Tool};
use fleetprof_common::{Error, Profile};
use fleetprof_proto::{
    tensorflow::{ProfileRequest, ProfileResponse, ProfileToolData},
    v1::SessionState,
    wire::{Value, fields, put_bytes, put_nested, put_varint},
};

fn text(error: impl ToString) -> String {
    error.to_string()
}

/// Copies an XSpace (depth 0), plane (1) or line (2) with at most `room` events, and counts those `cut`.
fn copy_within(message: &[u8], depth: usize, room: &mut u64, cut: &mut u64, out: &mut Vec<u8>) {
    const INNER_FIELD: [u32; 3] = [1, 3, 4];
    for field in fields(message).flatten() {
        match field {
            (number, Value::Bytes(inner)) if number == INNER_FIELD[depth] && depth < 2 => {
                put_nested(out, number, |out| copy_within(inner, depth + 1, room, cut, out))
            }
            (number, Value::Bytes(_)) if number == INNER_FIELD[depth] && *room == 0 => *cut += 1,
            (number, Value::Bytes(bytes)) => {
                *room -= u64::from(number == INNER_FIELD[depth]);
                put_bytes(out, number, bytes);
            }
            (number, Value::Varint(value)) => {
                [u64::from(number) << 3, value].into_iter().for_each(|part| put_varint(out, part))
            }
            // These three messages have no field of a fixed width.
            _ => {}
        }
    }
}

fn answer(profile: &Profile, tool: &str, format: &str) -> Result<Vec<u8>, String> {
    Ok(Query::parse(tool, [("format", format)]).and_then(|query| query.answer(profile)).map_err(text)?.bytes)
}

pub(super) fn profile_response(state: &SessionState, request: &ProfileRequest) -> Result<ProfileResponse, String> {
    let folder = Path::new(&state.path);
    let (profile, mut caveats) = (Profile::open(folder).map_err(text)?, state.caveats.clone());
    let mut response =
        ProfileResponse { empty_trace: state.hosts.iter().all(|host| host.events == 0), ..Default::default() };
    let spaces: Vec<(usize, &str)> =
        (0..profile.workers.len()).filter_map(|worker| Some((worker, profile.xspace_name(worker)?))).collect();
    for &(worker, name) in &spaces {
        let mut data = profile.xspace(worker).map_err(text)?.unwrap_or_default();
        let (mut room, mut cut, mut short) = (request.max_events / spaces.len() as u64, 0, Vec::new());
        if request.max_events > 0 {
            copy_within(&data, 0, &mut room, &mut cut, &mut short);
        }
        if cut > 0 {
            caveats
                .push(format!("max_events cut {cut} events from {name} in this reply. The aggregator has them all."));
            put_bytes(&mut short, 3, caveats[caveats.len() - 1].as_bytes());
            data = short;
        }
        if request.emit_xspace {
            // Encoded messages, one after the other, are their merge.
            response.xspace.extend(data);
        } else {
            response.tool_data.push(ProfileToolData { name: name.into(), data });
        }
    }
    let lacks_xspace = (0..profile.workers.len())
        .any(|worker| profile.info(worker).events > 0 && profile.xspace_name(worker).is_none());
    if lacks_xspace && request.tools.iter().any(|tool| tool == "trace_viewer") {
        if request.max_events == 0 || state.hosts.iter().map(|host| host.events).sum::<u64>() <= request.max_events {
            let (file, export) =
                (tempfile::NamedTempFile::new().map_err(text)?, Export::parse("chrome", []).map_err(text)?);
            export.write(Profile::open(folder).map_err(text)?, file.path()).map_err(text)?;
            response
                .tool_data
                .push(ProfileToolData { name: "trace.json".into(), data: fs::read(file.path()).map_err(text)? });
        } else {
            caveats.push("The timeline has more than max_events events, and is not in this reply. Use `fleetprof export --to perfetto`.".into());
        }
    }
    for tool in Tool::ALL.into_iter().map(Tool::name).filter(|tool| request.tools.iter().any(|asked| asked == tool)) {
        let options = request.tool_options.get(tool).cloned().unwrap_or_default();
        let (format, extension) = match options.output_formats.as_str() {
            "raw" => ("text", "txt"),
            "proto" if !["diagnose", "steps", "hosts", "top"].contains(&tool) => ("proto", "pb"),
            _ => ("json", "json"),
        };
        let (name, data) = (format!("{tool}.{extension}"), answer(&profile, tool, format)?);
        if options.save_to_repo {
            fs::write(folder.join(&name), data).map_err(Error::writing(&folder.join(&name))).map_err(text)?;
        } else {
            response.tool_data.push(ProfileToolData { name, data });
        }
    }
    let mut report = format!("Stored on the aggregator in {}\n\n", state.path).into_bytes();
    let answers = ["diagnose", "hosts", "top"].into_iter().map(|tool| answer(&profile, tool, "text"));
    report.extend(answers.collect::<Result<Vec<_>, _>>()?.join(&b'\n'));
    report.extend(caveats.iter().flat_map(|caveat| format!("caveat: {caveat}\n").into_bytes()));
    response.tool_data.push(ProfileToolData { name: "fleetprof.txt".into(), data: report });
    Ok(response)
}
