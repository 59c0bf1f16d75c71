//! Writes rows as CSV that a spreadsheet cannot take for formulas.

use fleetprof_common::phrase::printable;

/// A spreadsheet runs a cell that begins with one of these. Some also take the full-width forms.
const FORMULA_SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

pub(super) trait Cell {
    fn cell(&self) -> String;
}

macro_rules! plain_cells {
    ($($type:ty),*) => {
        $(impl Cell for $type {
            fn cell(&self) -> String {
                self.to_string()
            }
        })*
    };
}

plain_cells!(bool, i64, i128, u64, usize, f64);

impl Cell for str {
    fn cell(&self) -> String {
        let text = printable(self);
        if text.trim_start().starts_with(FORMULA_SIGNS) { format!("'{text}") } else { text.into() }
    }
}

impl Cell for String {
    fn cell(&self) -> String {
        self.as_str().cell()
    }
}

impl<T: Cell + ?Sized> Cell for &T {
    fn cell(&self) -> String {
        T::cell(self)
    }
}

impl<T: Cell> Cell for Option<T> {
    fn cell(&self) -> String {
        self.as_ref().map(T::cell).unwrap_or_default()
    }
}

/// With spaces between, since a spreadsheet would read `1,2` as a number and `1-2` as a date.
impl<T: ToString> Cell for Vec<T> {
    fn cell(&self) -> String {
        self.iter().map(T::to_string).collect::<Vec<_>>().join(" ").cell()
    }
}

/// `sheet!(rows, |row| { "heading" => value, ... })` is the CSV of the rows, with a column for each heading.
macro_rules! sheet {
    ($rows:expr, |$row:pat_param| { $($heading:literal => $value:expr,)+ }) => {
        $crate::render::csv::sheet::write(
            &[$($heading),+],
            $rows.into_iter().map(|$row| vec![$($crate::render::csv::sheet::Cell::cell(&$value)),+]),
        )
    };
}
pub(super) use sheet;

pub(super) fn write(headings: &[impl AsRef<[u8]>], rows: impl Iterator<Item = Vec<String>>) -> String {
    // Where a spreadsheet parts cells at semicolons, quotes still keep a name in one cell.
    let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    let fill = || {
        writer.write_record(headings)?;
        rows.into_iter().try_for_each(|row| writer.write_record(row))
    };
    fill().expect("every row has a cell for each heading");
    let bytes = writer.into_inner().expect("memory can be written to");
    String::from_utf8_lossy(&bytes).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_stay_text_and_numbers_stay_numbers() {
        let rows = [("=1+1", Some(-5i64)), (" @a", None), ("\t=b", Some(0)), ("a,\"b\";=c\n", Some(1))];
        let text = sheet!(rows, |(name, ns)| { "name" => name, "ns" => ns, });
        let lines = [r#""name","ns""#, r#""'=1+1",-5"#, r#""' @a","""#, r#""\t=b",0"#, r#""a,""b"";=c\n",1"#];
        assert_eq!(text.lines().collect::<Vec<_>>(), lines);
    }
}
