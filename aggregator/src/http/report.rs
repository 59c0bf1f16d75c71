//! The page of `diagnose --html`: the pages' own modules and styles, with their answers, in one file.

use std::collections::BTreeMap;

use askama::Template;
use base64::{Engine, prelude::BASE64_STANDARD};
use fleetprof_analysis::Report;
use fleetprof_common::terminal::{printable, printable_document};

use super::assets::Assets;

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    title: &'a str,
    text: &'a str,
    styles: String,
    answers: String,
    import_map: String,
}

/// Each one's path and text.
fn files(extension: &str) -> impl Iterator<Item = (String, String)> {
    let paths = Assets::iter().filter(move |path| path.ends_with(extension));
    paths.filter_map(|path| Some((path.to_string(), String::from_utf8_lossy(&Assets::get(&path)?.data).into())))
}

/// A module in a data URL has no folder, so its imports get the whole names that the import map knows.
fn as_data_url(path: &str, source: &str) -> String {
    let folder = &path[..path.rfind('/').map_or(0, |slash| slash + 1)];
    let source =
        source.replace("from \"./", &format!("from \"static/{folder}")).replace("from \"../", "from \"static/");
    format!("data:text/javascript;charset=utf-8;base64,{}", BASE64_STANDARD.encode(source))
}

pub fn report_page(title: &str, report: &Report) -> String {
    let modules = files(".js").map(|(path, source)| (format!("static/{path}"), as_data_url(&path, &source)));
    let page = Page {
        title: &printable(title),
        text: &report.text,
        styles: files(".css").map(|(_, source)| source).collect(),
        // JSON has the sign only inside strings. Without it, no name can end the script element.
        answers: printable_document(&report.json).replace('<', "\\u003c"),
        import_map: serde_json::json!({ "imports": modules.collect::<BTreeMap<_, _>>() }).to_string(),
    };
    page.to_string()
}
