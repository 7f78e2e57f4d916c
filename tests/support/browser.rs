//! Headless Chromium, through the WebDriver server that `tests/servers` starts.

use std::io::{Read, Write};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::web::client;
use crate::{provided, until};

pub const ENTER: &str = "\u{e007}";
pub const TAB: &str = "\u{e004}";

pub struct Browser {
    driver: String,
    session: String,
    http: reqwest::Client,
}

impl Browser {
    pub async fn open() -> Self {
        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
            "--window-size=1280,1000",
        ];
        if rustix::process::geteuid().is_root() {
            arguments.push("--no-sandbox");
        }
        let wishes = json!({ "capabilities": { "alwaysMatch": {
            "goog:chromeOptions": { "args": arguments },
            "goog:loggingPrefs": { "browser": "ALL" },
        } } });
        let (driver, session) = (provided("WEBDRIVER_ADDRESS"), "/session".to_owned());
        let mut browser = Self { driver, session, http: client() };
        let id = browser.command("", wishes).await["sessionId"].as_str().unwrap().to_owned();
        browser.session += &format!("/{id}");
        browser
    }

    async fn attempt(&self, path: &str, body: Value) -> Result<Value, Value> {
        let url = format!("http://{}{}{path}", self.driver, self.session);
        let response = self.http.post(url).json(&body).send().await.unwrap();
        let is_ok = response.status().is_success();
        let value = response.json::<Value>().await.unwrap()["value"].take();
        if is_ok { Ok(value) } else { Err(value) }
    }

    pub async fn command(&self, path: &str, body: Value) -> Value {
        self.attempt(path, body)
            .await
            .unwrap_or_else(|error| panic!("{path}: {}", error["message"]))
    }

    pub async fn devtools(&self, method: &str, parameters: Value) -> Value {
        self.command("/goog/cdp/execute", json!({ "cmd": method, "params": parameters })).await
    }

    pub async fn visit(&self, url: &str) {
        self.command("/url", json!({ "url": url })).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        let script = json!({ "script": format!("return {expression}"), "args": [] });
        self.command("/execute/sync", script).await
    }

    /// Of all that match, joined. Empty while a page is being replaced.
    pub async fn text(&self, selector: &str) -> String {
        let script = "return [...document.querySelectorAll(arguments[0])].map(it => it.textContent).join('\\n')";
        let text =
            self.attempt("/execute/sync", json!({ "script": script, "args": [selector] })).await;
        text.unwrap_or_default().as_str().unwrap_or_default().to_owned()
    }

    pub async fn until_text(&self, selector: &str, part: &str) {
        let what = format!("{selector} shows {part:?}");
        until(&what, async || self.text(selector).await.contains(part)).await;
    }

    pub async fn click(&self, selector: &str) {
        let found =
            self.command("/element", json!({ "using": "css selector", "value": selector })).await;
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.command(&format!("/element/{element}/click"), json!({})).await;
    }

    /// Into whatever has the focus.
    pub async fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({ "type": it, "value": key })));
        let keyboard =
            json!({ "type": "key", "id": "keyboard", "actions": Value::from_iter(strokes) });
        self.command("/actions", json!({ "actions": [keyboard] })).await;
    }

    /// The whole page.
    pub async fn save_screenshot(&self, path: &Path) {
        let page = self.devtools("Page.getLayoutMetrics", json!({})).await["cssContentSize"].take();
        let clip =
            json!({ "x": 0, "y": 0, "width": page["width"], "height": page["height"], "scale": 1 });
        let wishes = json!({ "clip": clip, "captureBeyondViewport": true });
        let shot = self.devtools("Page.captureScreenshot", wishes).await;
        std::fs::write(path, BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap())
            .unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let Self { driver, session, .. } = self;
        let _ = std::net::TcpStream::connect(&*driver).and_then(|mut connection| {
            write!(connection, "DELETE {session} HTTP/1.1\r\nHost: {driver}\r\n\r\n")?;
            connection.read(&mut [0])
        });
    }
}
