//! What nodes report of themselves.

use bytes::Bytes;

use super::{Dialect, Result, Row, Session, Value};
use crate::record::NodeId;
use crate::store::Report;

impl<D: Dialect> Session<'_, D> {
    pub(super) async fn report(&mut self, node: NodeId, body: Option<&[u8]>) -> Result<()> {
        let key = [self.namespace(), Value::number(node.0)];
        if body.is_none() {
            let delete = "DELETE FROM durable_tasks_nodes WHERE namespace = ? AND node = ?";
            return self.execute(delete, &key).await.map(drop);
        }
        let update = "UPDATE durable_tasks_nodes SET update_time = ?, report = ?
                      WHERE namespace = ? AND node = ?";
        let insert = "INSERT INTO durable_tasks_nodes (update_time, report, namespace, node)
                      VALUES (?, ?, ?, ?)";
        let values = [[Value::time(self.now), Value::Bytes(body)], key].concat();
        // No other node adds this row.
        if self.execute(update, &values).await? == 0 {
            self.execute(insert, &values).await?;
        }
        Ok(())
    }

    pub(super) async fn reports(mut self) -> Result<Vec<Report>> {
        let sql = format!(
            "SELECT node, {}, report FROM durable_tasks_nodes WHERE namespace = ?",
            D::select_time("update_time")
        );
        let rows = self.fetch(&sql, &[self.namespace()]).await?;
        let report = |row: &Row<D>| {
            let body = Bytes::copy_from_slice(row.bytes(2)?.unwrap_or_default());
            Ok(Report { node: NodeId(row.number(0)?), age: self.now.since(row.time(1)?), body })
        };
        rows.iter().map(report).collect()
    }
}
