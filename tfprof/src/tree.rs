//! What the tree views share: totals, then the choice and order of the rows to show. Nothing here recurses.

use super::{
    Options, ROOT, Row, View,
    metrics::{Metric, Metrics},
};

/// The root is row 0, and every row comes after its parent.
pub(super) struct Tree<'a> {
    pub(super) rows: Vec<Row<'a>>,
    parents: Vec<usize>,
}

impl<'a> Tree<'a> {
    pub(super) fn new() -> Self {
        Self { rows: vec![Row { name: ROOT.into(), ..Row::default() }], parents: vec![0] }
    }

    /// Siblings keep the order in which they are added.
    pub(super) fn add(&mut self, parent: usize, row: Row<'a>) -> usize {
        self.rows.push(Row { place: self.rows.len(), ..row });
        self.parents.push(parent);
        self.rows.len() - 1
    }

    pub(super) fn children(&self) -> Vec<Vec<usize>> {
        let mut children = vec![Vec::new(); self.rows.len()];
        (1..self.rows.len()).for_each(|index| children[self.parents[index]].push(index));
        children
    }

    /// Sums the rows that are accounted or have such a descendant, and returns those as each row's children.
    fn account(&mut self) -> Vec<Vec<usize>> {
        let mut children = vec![Vec::new(); self.rows.len()];
        for index in (1..self.rows.len()).rev() {
            let row = &mut self.rows[index];
            if row.accounted || !children[index].is_empty() {
                row.total += row.own;
                let total = row.total;
                self.rows[self.parents[index]].total += total;
                children[self.parents[index]].push(index);
            }
        }
        children.iter_mut().for_each(|children| children.reverse());
        children
    }

    pub(super) fn show(mut self, view: View, options: &Options) -> Vec<Row<'a>> {
        let mut children = self.account();
        if !options.start_names.is_all {
            let mut pending: Vec<usize> = std::mem::take(&mut children[0]).into_iter().rev().collect();
            while let Some(index) = pending.pop() {
                if options.start_names.matches(&self.rows[index].name) {
                    children[0].push(index);
                } else {
                    pending.extend(children[index].iter().rev());
                }
            }
        }

        // A hidden row hands its shown descendants to its nearest shown ancestor, and still uses up depth.
        let (mut shown, mut walked) = (vec![Vec::new(); self.rows.len()], Vec::new());
        let mut pending = vec![(0, 1, 0)];
        while let Some((index, depth, mut ancestor)) = pending.pop() {
            let row = &self.rows[index];
            // The code view never trims its root, and trims any other row itself too.
            let trimmed = options.trim_names.matches(&row.name) && (view != View::Code || index > 0);
            if index > 0 && !(trimmed && view == View::Code) && options.shows(view, row, depth) {
                shown[ancestor].push(index);
                walked.push((index, ancestor));
                ancestor = index;
            }
            if depth <= options.max_depth && !trimmed {
                pending.extend(children[index].iter().rev().map(|&child| (child, depth + 1, ancestor)));
            }
        }
        if options.displayed_only && view != View::Code {
            self.rows[0].total = Metrics::default();
            self.rows[0].total[Metric::Definitions] = 1;
            walked.iter().for_each(|&(index, _)| self.rows[index].total = self.rows[index].own);
            for &(index, ancestor) in walked.iter().rev() {
                let total = self.rows[index].total;
                self.rows[ancestor].total += total;
            }
        }

        let (mut answer, mut pending) = (Vec::new(), vec![(0, 0)]);
        while let Some((index, depth)) = pending.pop() {
            shown[index].sort_by(|&a, &b| options.order(view, &self.rows[a], &self.rows[b]));
            pending.extend(shown[index].iter().rev().map(|&child| (child, depth + 1)));
            answer.push(Row { depth, ..std::mem::take(&mut self.rows[index]) });
        }
        answer
    }
}
