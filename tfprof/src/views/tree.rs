//! What the tree views share: totals, then the choice and order of the rows to show. Nothing here recurses.

use super::row::Row;
use crate::{
    metrics::{Metric, Metrics},
    options::Options,
    view::View,
};

pub(crate) const ROOT: usize = 0;

/// Every row comes after its parent.
pub(crate) struct Tree<'a> {
    pub(crate) rows: Vec<Row<'a>>,
    parents: Vec<usize>,
}

/// By row: the indexes of its children.
type Children = Vec<Vec<usize>>;

/// A row that passed the options, and its nearest ancestor that did.
struct Shown {
    index: usize,
    parent: usize,
}

impl<'a> Tree<'a> {
    pub(super) fn new() -> Self {
        Self { rows: vec![Row::root()], parents: vec![ROOT] }
    }

    /// Returns the row's index. Siblings keep the order in which they are added.
    pub(super) fn add(&mut self, parent: usize, row: Row<'a>) -> usize {
        let index = self.rows.len();
        self.rows.push(Row { tree_index: index, ..row });
        self.parents.push(parent);
        index
    }

    pub(crate) fn children(&self) -> Children {
        let mut children = vec![Vec::new(); self.rows.len()];
        for index in 1..self.rows.len() {
            children[self.parents[index]].push(index);
        }
        children
    }

    /// The rows that the options show, with their totals, in the order of their text.
    pub(super) fn show(mut self, view: View, options: &Options) -> Vec<Row<'a>> {
        let mut children = self.sum_accounted_rows();
        if !options.start_names.is_all() {
            children[ROOT] = self.start_rows(&children, options);
        }
        let shown = self.shown_rows(&children, view, options);
        if options.account_displayed_only && view != View::Code {
            self.sum_again(&shown);
        }
        self.flatten(&shown, view, options)
    }

    /// Fills the totals. The result holds only the rows that are accounted or have such a descendant.
    fn sum_accounted_rows(&mut self) -> Children {
        let mut children: Children = vec![Vec::new(); self.rows.len()];
        for index in (1..self.rows.len()).rev() {
            let row = &mut self.rows[index];
            if row.is_accounted || !children[index].is_empty() {
                row.total += row.own;
                let total = row.total;
                let parent = self.parents[index];
                self.rows[parent].total += total;
                children[parent].push(index);
            }
        }
        children.iter_mut().for_each(|siblings| siblings.reverse());
        children
    }

    /// The topmost rows that match `-start_name_regexes`.
    fn start_rows(&self, children: &Children, options: &Options) -> Vec<usize> {
        let mut starts = Vec::new();
        let mut pending: Vec<usize> = children[ROOT].iter().rev().copied().collect();
        while let Some(index) = pending.pop() {
            if options.start_names.matches(&self.rows[index].name) {
                starts.push(index);
            } else {
                pending.extend(children[index].iter().rev());
            }
        }
        starts
    }

    /// Parents come first. A hidden row hands its descendants to its nearest shown ancestor, and still uses up depth.
    fn shown_rows(&self, children: &Children, view: View, options: &Options) -> Vec<Shown> {
        struct Visit {
            index: usize,
            depth: i64,
            shown_ancestor: usize,
        }
        let mut shown = Vec::new();
        let mut pending = vec![Visit { index: ROOT, depth: 1, shown_ancestor: ROOT }];
        while let Some(Visit { index, depth, mut shown_ancestor }) = pending.pop() {
            let row = &self.rows[index];
            // Trimming cuts off what is below a row. The code view cuts off the row too, and never trims its root.
            let is_trimmed = options.trim_names.matches(&row.name) && !(view == View::Code && index == ROOT);
            let is_cut_off = is_trimmed && view == View::Code;
            if index != ROOT && !is_cut_off && row.is_shown(view, depth, options) {
                shown.push(Shown { index, parent: shown_ancestor });
                shown_ancestor = index;
            }
            if depth <= options.max_depth && !is_trimmed {
                let below = children[index].iter().rev();
                pending.extend(below.map(|&index| Visit { index, depth: depth + 1, shown_ancestor }));
            }
        }
        shown
    }

    /// Makes the totals from the shown rows alone.
    fn sum_again(&mut self, shown: &[Shown]) {
        self.rows[ROOT].total = Metrics::default();
        self.rows[ROOT].total[Metric::Definitions] = 1;
        for row in shown {
            self.rows[row.index].total = self.rows[row.index].own;
        }
        for row in shown.iter().rev() {
            let total = self.rows[row.index].total;
            self.rows[row.parent].total += total;
        }
    }

    fn flatten(mut self, shown: &[Shown], view: View, options: &Options) -> Vec<Row<'a>> {
        let mut children: Children = vec![Vec::new(); self.rows.len()];
        for row in shown {
            children[row.parent].push(row.index);
        }
        let mut rows = Vec::with_capacity(shown.len() + 1);
        let mut pending = vec![(ROOT, 0)];
        while let Some((index, depth)) = pending.pop() {
            children[index].sort_by(|&a, &b| self.rows[a].compare(&self.rows[b], view, options));
            pending.extend(children[index].iter().rev().map(|&child| (child, depth + 1)));
            rows.push(Row { depth, ..std::mem::take(&mut self.rows[index]) });
        }
        rows
    }
}
