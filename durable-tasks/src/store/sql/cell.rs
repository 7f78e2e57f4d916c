//! Cells: opaque bytes, each kept under a name.

use bytes::Bytes;

use super::{Dialect, Result, Row, Session, Value};
use crate::store::{Cell, CellSwap};

impl<D: Dialect> Session<'_, D> {
    pub(super) async fn cell_matches(&mut self, swap: &CellSwap) -> Result<bool> {
        let sql = "SELECT version FROM durable_tasks_cells WHERE namespace = ? AND name = ?";
        let row = self.fetch(sql, &[self.namespace(), Value::text(&swap.name)]).await?.pop();
        Ok(row.map_or(Ok(0), |row| row.number(0))? == swap.version)
    }

    /// Makes the swap if the version matches, and says whether it did.
    pub(super) async fn swap_cell(&mut self, swap: &CellSwap) -> Result<bool> {
        let sql = if swap.version > 0 {
            "UPDATE durable_tasks_cells SET version = version + 1, value = ?
             WHERE namespace = ? AND name = ? AND version = ?"
        } else if self.cell_matches(swap).await? {
            "INSERT INTO durable_tasks_cells (value, namespace, name, version)
             VALUES (?, ?, ?, ? + 1)"
        } else {
            return Ok(false);
        };
        let (value, version) = (Value::Bytes(Some(&swap.value)), Value::number(swap.version));
        Ok(self.execute(sql, &[value, self.namespace(), Value::text(&swap.name), version]).await?
            > 0)
    }

    pub(super) async fn cells(&mut self) -> Result<Vec<Cell>> {
        let sql = "SELECT name, version, value FROM durable_tasks_cells WHERE namespace = ?";
        let cell = |row: &Row<D>| {
            let value = Bytes::copy_from_slice(row.bytes(2)?.unwrap_or_default());
            Ok(Cell { name: row.name(0)?, version: row.number(1)?, value })
        };
        self.fetch(sql, &[self.namespace()]).await?.iter().map(cell).collect()
    }
}
