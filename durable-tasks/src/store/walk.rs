//! Paging through the tasks of one status in the order of an index, so that no page needs a sort,
//! or reads again what came before it.
//!
//! The servers plan a comparison of whole rows in different ways, and some badly. So what follows a
//! cursor is asked for in steps, each a plain range: first the rows that differ from the cursor only
//! in the last column, then those that differ in the one before, and so on.

use bytes::{Buf, BufMut, Bytes};

use super::StoreError;

/// A column, and the expression that turns a `?` of text into its type.
pub(super) type Column = (&'static str, &'static str);

pub(crate) struct Walk {
    /// Conditions on the index's leading columns. Their rows are read in turn.
    pub ranges: &'static [&'static str],
    /// Its further columns, up to one that is unique.
    pub order: &'static [Column],
    pub is_backwards: bool,
}

pub(super) struct Step<'a> {
    range: u8,
    /// What to select after the record's own columns, for [`Self::cursor`].
    pub marks: String,
    pub mark_count: usize,
    /// Goes on a `WHERE`, and ends with the `ORDER BY`.
    pub clauses: String,
    pub values: Vec<&'a [u8]>,
}

impl Walk {
    pub(super) fn steps<'a>(
        &self,
        name: Option<(&'a str, &'static str)>,
        cursor: Option<&'a [u8]>,
    ) -> Result<Vec<Step<'a>>, StoreError> {
        let mut order = self.order.to_vec();
        order.retain(|&(column, _)| name.is_none() || column != "task_class");
        let (beyond, direction) = if self.is_backwards { ("<", " DESC") } else { (">", "") };
        let step = |range: u8, fixed: &[&'a [u8]]| {
            let mut clauses = format!(" AND {}", self.ranges.get(usize::from(range))?);
            if let Some((_, text)) = name {
                clauses += &format!(" AND task_class = {text}");
            }
            let depth = fixed.len().saturating_sub(1);
            for (place, (column, value)) in order.iter().take(fixed.len()).enumerate() {
                let relation = if place < depth { "=" } else { beyond };
                clauses += &format!(" AND {column} {relation} {value}");
            }
            let sorted = order[depth..].iter().map(|(column, _)| format!("{column}{direction}"));
            Some(Step {
                range,
                marks: order.iter().map(|(column, _)| format!(", concat({column}, '')")).collect(),
                mark_count: order.len(),
                clauses: format!("{clauses} ORDER BY {}", Vec::from_iter(sorted).join(", ")),
                values: name.iter().map(|it| it.0.as_bytes()).chain(fixed.to_vec()).collect(),
            })
        };
        let Some(cursor) = cursor else {
            return Ok((0..u8::MAX).map_while(|range| step(range, &[])).collect());
        };
        let read = read_cursor(cursor).filter(|(_, marks)| marks.len() == order.len());
        let (range, marks) = read.ok_or_else(StoreError::foreign_cursor)?;
        let rest_of_range = (1..=marks.len()).rev().filter_map(|it| step(range, &marks[..it]));
        let later = (range..u8::MAX).skip(1).map_while(|range| step(range, &[]));
        Ok(rest_of_range.chain(later).collect())
    }
}

impl Step<'_> {
    /// The marks are the server's own text, so that a value written by hand compares as it is stored.
    pub fn cursor<'m>(&self, marks: impl IntoIterator<Item = &'m [u8]>) -> Bytes {
        let mut cursor = vec![self.range];
        for mark in marks {
            cursor.put_u32(mark.len().try_into().unwrap_or(u32::MAX));
            cursor.put_slice(mark);
        }
        cursor.into()
    }
}

fn read_cursor(mut cursor: &[u8]) -> Option<(u8, Vec<&[u8]>)> {
    let (range, mut marks) = (cursor.try_get_u8().ok()?, Vec::new());
    while !cursor.is_empty() {
        let length = cursor.try_get_u32().ok()? as usize;
        marks.push(cursor.split_off(..length)?);
    }
    Some((range, marks))
}
