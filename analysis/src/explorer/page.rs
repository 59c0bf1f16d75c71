//! The first page as one file, with no script, for `diagnose --html`.

use std::fmt::Write;

use fleetprof_common::phrase::printable;
use serde_json::Value;

use crate::{job::Parts, words::time};

const MOST_WORKERS: usize = 64;
const MOST_COLUMNS: usize = 200;

fn escaped(text: &str) -> String {
    let piece = |c: char| match c {
        '&' | '<' | '>' | '"' | '\'' => format!("&#{};", u32::from(c)),
        // These would turn the text after them round.
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => c.escape_unicode().to_string(),
        _ => c.into(),
    };
    printable(text).chars().map(piece).collect()
}

fn text(value: &Value) -> String {
    escaped(value.as_str().unwrap_or_default())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn ns(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

fn bullets(items: impl IntoIterator<Item = String>) -> String {
    format!("<ul>{}</ul>", items.into_iter().map(|item| format!("<li>{item}</li>")).collect::<String>())
}

pub(super) fn render(title: &str, overview: &Value, caveats: &[String]) -> String {
    let (diagnosis, title) = (&overview["diagnosis"], escaped(title));
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">\
         <meta name=\"viewport\" content=\"width=device-width\"><link rel=\"icon\" href=\"data:,\">\
         <title>{title}: fleetprof</title><style>{}</style></head><body>\n\
         <h1>Verdict: {}</h1><p class=\"soft\">fleetprof, {title}</p><p class=\"summary\">{}</p>\n",
        include_str!("page.css"),
        text(&diagnosis["verdict"]),
        text(&diagnosis["summary"])
    );
    if diagnosis["advice"].is_string() {
        let _ = writeln!(page, "<p><b>Try:</b> {}</p>", text(&diagnosis["advice"]));
    }
    if !caveats.is_empty() {
        let _ = writeln!(
            page,
            "<div class=\"caveats\"><p><b>Caveats</b></p>{}</div>",
            bullets(caveats.iter().map(|it| escaped(it)))
        );
    }
    for finding in list(&diagnosis["findings"]) {
        let saving = Some(ns(&finding["saving_ns_per_step"])).filter(|&ns| ns > 0.0);
        let _ = writeln!(
            page,
            "<div class=\"finding\"><p><b>{}{}.</b> {}</p>{}<p><b>Try:</b> {}</p></div>",
            text(&finding["cause"]),
            saving.map_or(String::new(), |ns| format!(", {} a step", time(ns))),
            text(&finding["summary"]),
            bullets(list(&finding["evidence"]).iter().map(text)),
            text(&finding["advice"])
        );
    }
    if !list(&overview["heat"]["columns"]).is_empty() {
        page += &tables(overview);
    }
    page + "</body></html>\n"
}

fn tables(overview: &Value) -> String {
    let (workers, heat) = (list(&overview["workers"]), &overview["heat"]);
    let worst = |row: usize| list(&heat["excess_ns"][row]).iter().map(ns).fold(0.0, f64::max);
    let mut rows: Vec<usize> = (0..workers.len()).collect();
    rows.sort_by_cached_key(|&row| std::cmp::Reverse((workers[row]["blamed"] == true, worst(row) as i64)));
    rows.truncate(MOST_WORKERS);
    rows.sort_unstable();
    let some = if rows.len() < workers.len() {
        format!(" These are the {MOST_WORKERS} slowest of {} workers.", workers.len())
    } else {
        String::new()
    };
    // Noise stays pale: full colour is for an excess of at least a quarter of a step.
    let full = rows.iter().map(|&row| worst(row)).fold(ns(&overview["diagnosis"]["step_ns"]) / 4.0, f64::max).max(1.0);
    let (columns, mut map, mut parts) = (list(&heat["columns"]), String::new(), String::new());
    let per_cell = columns.len().div_ceil(MOST_COLUMNS);
    for row in rows {
        let worker = &workers[row];
        let class = if worker["blamed"] == true { " class=\"blamed\"" } else { "" };
        let head = format!("<tr{class}><th scope=\"row\">{}</th>", text(&worker["label"]));
        let cells =
            list(&heat["excess_ns"][row]).chunks(per_cell).zip(columns.chunks(per_cell)).map(|(cells, steps)| {
                let Some(excess) = cells.iter().filter_map(Value::as_f64).reduce(f64::max) else {
                    return "<td class=\"absent\"></td>".into();
                };
                format!(
                    "<td style=\"--heat:{:.0}%\" title=\"step {}: {}\"></td>",
                    100.0 * excess.max(0.0) / full,
                    steps[0][0],
                    time(excess)
                )
            });
        let _ = writeln!(map, "{head}{}</tr>", cells.collect::<String>());
        let times: String = list(&worker["parts"]).iter().map(|part| format!("<td>{}</td>", time(ns(part)))).collect();
        let _ = writeln!(parts, "{head}{times}</tr>");
    }
    format!(
        "<h2>Own time above the peers', by step</h2><table class=\"heat\"><caption>Steps {} to {}. Full colour is {} more.{some}</caption>\n{map}</table>\n\
         <h2>The mean step</h2><table><thead><tr><th>worker</th>{}</tr></thead>\n{parts}</table>\n",
        columns[0][0],
        columns[columns.len() - 1][1],
        time(full),
        Parts::NAMES.map(|name| format!("<th>{name}</th>")).concat()
    )
}
