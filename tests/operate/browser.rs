//! The dashboard in Chromium, against a live runtime.

use std::path::Path;

use axum::Router;
use durable_tasks::admin::NewTask;
use durable_tasks::dashboard::Dashboard;
use durable_tasks::{Runtime, Status};
use serde_json::{Value, json};
use support::browser::{Browser, ENTER, TAB};
use support::programs::{Running, program};
use support::{Backend, assert_mentions, in_a_browser, until};

use crate::access::TOKEN;
use crate::{failed_charge, serve};

/// Returns the dashboard's URL.
async fn sign_in(browser: &Browser, tasks: &Runtime) -> String {
    let dashboard = Dashboard::new(tasks.admin()).with_token(TOKEN).unwrap();
    let url = serve(Router::new().nest("/staff/jobs", dashboard)).await + "/staff/jobs";
    browser.visit(&url).await;
    type_into(browser, "token", TOKEN).await;
    browser.until_text("#names", "charge").await;
    url
}

async fn type_into(browser: &Browser, id: &str, text: &str) {
    until("it has the focus", async || browser.evaluate("document.activeElement.id").await == id)
        .await;
    browser.press(&format!("{text}{ENTER}")).await;
}

async fn tab_to(browser: &Browser, selector: &str) {
    for _ in 0..60 {
        browser.press(TAB).await;
        if browser.evaluate(&format!("document.activeElement.matches({selector:?})")).await == true
        {
            return;
        }
    }
    panic!("the keyboard can't reach {selector}");
}

async fn until_loaded(browser: &Browser, selector: &str, part: &str) {
    browser.until_text(selector, part).await;
    until("it has loaded", async || browser.evaluate("document.readyState").await == "complete")
        .await;
}

in_a_browser!(a_failed_task_is_found_read_and_retried_by_keyboard_alone);
async fn a_failed_task_is_found_read_and_retried_by_keyboard_alone(browser: Browser) {
    let backend = Backend::sqlite();
    let tasks = backend.start().await;
    failed_charge(&tasks, "4710", "another").await;
    let id = failed_charge(&tasks, "4711", "card expired").await;
    // So that the success can only be seen through a live update.
    tasks.pause("charge").await.unwrap();
    sign_in(&browser, &tasks).await;
    until_loaded(&browser, "#names", "paused").await;

    browser.press("/").await;
    type_into(&browser, "search", "4711").await;
    until_loaded(&browser, "#tasks", "4711").await;
    assert!(!browser.text("#tasks").await.contains("another"));
    tab_to(&browser, "#tasks tbody a").await;
    browser.press(ENTER).await;
    until_loaded(&browser, "#error", "declined: card expired").await;
    assert_mentions(browser.text("#task").await, &[&id.to_string(), "\"order\": \"4711\"", "3/4"]);

    tab_to(&browser, "#retry").await;
    browser.press(ENTER).await;
    until_loaded(&browser, "#task .banner", "to be resumed").await;
    tab_to(&browser, "#task-key").await;
    tasks.resume("charge").await.unwrap();
    browser.until_text("#status", "success").await;
    assert_eq!(browser.text("#result, #attempts").await, "\"charged 4711\"\n2");
    assert_eq!(browser.evaluate("document.activeElement.id").await, "task-key");

    let log = browser.command("/se/log", json!({ "type": "browser" })).await;
    let complaints = log.as_array().unwrap().iter().map(|it| it["message"].to_string());
    assert_eq!(Vec::from_iter(complaints.filter(|it| !it.contains("401"))), [""; 0]);
}

in_a_browser!(markup_in_a_name_key_payload_or_error_stays_text);
async fn markup_in_a_name_key_payload_or_error_stays_text(browser: Browser) {
    const MARKUP: &str = r#"'"></pre></title><img class=planted src=x onerror=alert(1)><script class=planted>alert(2)</script>&amp;"#;
    let backend = Backend::sqlite();
    let tasks = backend.start().await;
    let id = failed_charge(&tasks, MARKUP, MARKUP).await;
    let unknown = tasks.admin().submit(NewTask::new(MARKUP, "{}")).await.unwrap();
    let url = sign_in(&browser, &tasks).await;
    let is_text_in = async |selector| {
        until_loaded(&browser, selector, MARKUP).await;
        assert_eq!(browser.evaluate("document.querySelectorAll('.planted').length").await, 0);
    };

    is_text_in("#names").await;
    browser.visit(&format!("{url}/tasks/{unknown}")).await;
    is_text_in("title").await;
    browser.visit(&format!("{url}/tasks/{id}")).await;
    is_text_in("#error").await;
    let arguments: Value = serde_json::from_str(&browser.text("#arguments").await).unwrap();
    assert_eq!(arguments, json!({ "order": MARKUP, "note": MARKUP }));
    assert_eq!(browser.text("#task-key").await, MARKUP);
    browser.click("#task-key").await;
    is_text_in("#tasks").await;
    assert_eq!(browser.evaluate("document.getElementById('key').value").await, MARKUP);
    browser.click("a[href*='matching/retry']").await;
    is_text_in(".narrow").await;
    browser.click("#confirm").await;
    browser.until_text("[role=status]", "Retried: 1 task").await;
}

in_a_browser!(ticked_rows_are_changed_together_and_another_site_changes_nothing);
async fn ticked_rows_are_changed_together_and_another_site_changes_nothing(browser: Browser) {
    let backend = Backend::sqlite();
    let tasks = backend.start().await;
    let mut ids = Vec::new();
    for order in ["1", "2", "3"] {
        ids.push(failed_charge(&tasks, order, "no").await);
    }
    let url = sign_in(&browser, &tasks).await;
    until_loaded(&browser, "#names", "double").await;

    // The ticks must stay with their names through a live update that adds a row above them.
    browser.click("#names [value=charge]").await;
    browser.click("#names [value=double]").await;
    tasks.admin().submit(NewTask::new("a_new_name", "{}")).await.unwrap();
    browser.until_text("#names", "a_new_name").await;
    browser.click("#names .heading button").await;
    browser.until_text("#names [data-key=double]", "paused").await;
    assert_eq!(tasks.paused().await.unwrap(), ["charge", "double"]);
    browser.click("#names [data-key=double] button").await;
    until("one is resumed", async || tasks.paused().await.unwrap() == ["charge"]).await;
    browser.until_text("#names [data-key=double] button", "Pause").await;

    // Another port is another origin, but the browser sends it the cookie.
    let form = format!(
        r#"<form method="post" action="{url}/tasks/{}/cancel"><button>Win</button>"#,
        ids[0]
    );
    browser.visit(&serve(Router::new().fallback(async || axum::response::Html(form))).await).await;
    browser.click("button").await;
    browser.until_text("body", "another site").await;

    browser.visit(&format!("{url}/tasks?status=failed")).await;
    browser.click("[data-select-all]").await;
    browser.click(&format!("[value='{}']", ids[1])).await;
    for answer in ["dismiss", "accept"] {
        assert_eq!(tasks.stats().await.unwrap().failed, 3);
        browser.click("[formaction*='selected/delete']").await;
        browser.command(&format!("/alert/{answer}"), json!({})).await;
    }
    browser.until_text("[role=status]", "Deleted: 2 tasks").await;
    assert_eq!(tasks.get(ids[1]).await.unwrap().unwrap().status, Status::Failed);

    browser.click("[action$=sign-out] button").await;
    browser.until_text("button", "Sign in").await;
}

in_a_browser!(the_demo_fits_a_desk_and_a_phone_in_light_and_dark);
async fn the_demo_fits_a_desk_and_a_phone_in_light_and_dark(browser: Browser) {
    let backend = Backend::sqlite();
    let mut demo = Running::start(program("demo").args([&backend.url, "0"]));
    let url = demo.address();
    browser.visit(&url).await;
    let has_a_line = "document.querySelector('.chart .stroke').getBBox().height > 0";
    until("throughput is drawn", async || browser.evaluate(has_a_line).await == true).await;
    browser.until_text("#names [data-key='invoices.archive']", "no live node").await;
    browser.until_text("#schedules", "Europe/Berlin").await;
    browser.visit(&format!("{url}/tasks?q=4711&name=orders.charge")).await;
    let task = browser.evaluate("document.querySelector('#tasks tbody a').href").await;

    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots");
    std::fs::create_dir_all(&folder).unwrap();
    let mut backgrounds = Vec::new();
    for (scheme, width) in [("light", 1280), ("dark", 1280), ("light", 360), ("dark", 360)] {
        let screen =
            json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 500 });
        browser.devtools("Emulation.setDeviceMetricsOverride", screen).await;
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        browser.devtools("Emulation.setEmulatedMedia", features).await;
        let list = format!("{url}/tasks?name=orders.charge");
        for (name, page) in [("overview", &*url), ("list", &list), ("task", task.as_str().unwrap())]
        {
            browser.visit(page).await;
            browser.save_screenshot(&folder.join(format!("{name}-{scheme}-{width}.png"))).await;
            let needed = browser.evaluate("document.documentElement.scrollWidth").await;
            assert!(needed.as_u64().unwrap() <= width, "{name} is {needed} wide, not {width}");
        }
        backgrounds.push(browser.evaluate("getComputedStyle(document.body).backgroundColor").await);
    }
    assert_ne!(backgrounds[0], backgrounds[1]);
}
