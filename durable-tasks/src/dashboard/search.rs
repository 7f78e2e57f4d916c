//! What a request asks for, and the links that ask for the same.

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{FromRequest, Request};
use axum::http::Uri;

use super::frame::Problem;
use crate::admin::TaskFilter;
use crate::record::Status;

/// The fields of the query, and then those of a form.
pub(super) struct Fields(Vec<(String, String)>);

impl<S: Send + Sync> FromRequest<S> for Fields {
    type Rejection = BytesRejection;

    async fn from_request(request: Request, state: &S) -> Result<Self, BytesRejection> {
        let mut fields = Self::of_query(request.uri());
        let form = Bytes::from_request(request, state).await?;
        fields.0.extend(form_urlencoded::parse(&form).into_owned());
        Ok(fields)
    }
}

impl Fields {
    pub fn of_query(uri: &Uri) -> Self {
        let query = uri.query().unwrap_or_default();
        Self(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    /// A form sends an empty field for what was left blank.
    pub fn all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        let given = self.0.iter().filter(move |(other, value)| other == name && !value.is_empty());
        given.map(|(_, value)| value.as_str())
    }

    pub fn get(&self, name: &'static str) -> Option<&str> {
        self.all(name).next()
    }
}

#[derive(Clone, Default)]
pub(super) struct Search {
    pub status: Option<Status>,
    pub name: Option<String>,
    pub key: Option<String>,
}

impl Search {
    pub fn read(fields: &Fields) -> Result<Self, Problem> {
        Ok(Self {
            status: fields
                .get("status")
                .map(str::parse)
                .transpose()
                .map_err(Problem::bad_request)?,
            name: fields.get("name").map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned),
            key: fields.get("q").map(str::to_owned),
        })
    }

    pub fn named(name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..Self::default() }
    }

    pub fn keyed(key: &str) -> Self {
        Self { key: Some(key.to_owned()), ..Self::default() }
    }

    pub fn with_status(&self, status: Option<Status>) -> Self {
        Self { status, ..self.clone() }
    }

    pub fn filter(&self) -> TaskFilter {
        let filter = self.status.into_iter().fold(TaskFilter::new(), TaskFilter::status);
        self.key.iter().fold(self.name.iter().fold(filter, TaskFilter::name), TaskFilter::key)
    }

    pub fn query(&self) -> String {
        let status = self.status.map(Status::as_str);
        let fields =
            [("status", status), ("name", self.name.as_deref()), ("q", self.key.as_deref())];
        let given = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
        form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish()
    }

    /// As in "failed tasks named x with the key y".
    pub fn describe(&self) -> String {
        let status = self.status.map(|status| format!("{status} ")).unwrap_or_default();
        let name = self.name.as_ref().map(|name| format!(" named “{name}”")).unwrap_or_default();
        let key = self.key.as_ref().map(|key| format!(" with the key “{key}”")).unwrap_or_default();
        format!("{status}tasks{name}{key}")
    }
}
