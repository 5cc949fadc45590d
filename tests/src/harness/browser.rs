//! A page in headless Chromium, driven over the DevTools protocol.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Run, Running, Scratch, machine};

const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1280,900",
    "--remote-debugging-pipe",
];

pub struct Browser {
    channel: BufReader<UnixStream>,
    session: Option<Value>,
    last_id: u64,
    /// The events that the console would show, and any request for another file.
    complaints: Vec<Value>,
    address: String,
    is_loaded: bool,
    _process: Running,
}

impl Browser {
    /// Opens a file of the case's folder.
    pub fn open(scratch: &Scratch, page: &str) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(machine::patience()))?;
        // Chromium reads descriptor 3 and writes 4.
        let process = scratch
            .command("sh")
            .args(["-c", "exec \"$@\" 3<&0 4<&0 </dev/null", "sh"])
            .arg(machine::program("chromium")?)
            .args(FLAGS)
            .arg(format!("--user-data-dir={}", scratch.path("chromium").display()))
            // Chromium does not start as root with its sandbox.
            .args(scratch.runs_as_root().then_some("--no-sandbox"))
            .arg("about:blank")
            .stdin(OwnedFd::from(theirs))
            .start()?;
        let mut browser = Self {
            channel: BufReader::new(ours),
            session: None,
            last_id: 0,
            complaints: Vec::new(),
            address: String::new(),
            is_loaded: false,
            _process: process,
        };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}))?;
        let wish = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", wish)?["sessionId"].take());
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}))?;
        }
        browser.go_to(scratch, page)?;
        Ok(browser)
    }

    pub fn go_to(&mut self, scratch: &Scratch, page: &str) -> Result<()> {
        (self.address, self.is_loaded) =
            (format!("file://{}", scratch.path(page).display()), false);
        self.call("Page.navigate", json!({"url": self.address}))?;
        // The blank page's load event may come first.
        let state = format!("location.href == {} && document.readyState", json!(self.address));
        while !self.is_loaded || self.evaluate(&state)? != "complete" {
            self.receive()?;
        }
        Ok(())
    }

    pub fn evaluate(&mut self, expression: &str) -> Result<Value> {
        let wish = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.call("Runtime.evaluate", wish)?;
        ensure!(
            answer.get("exceptionDetails").is_none(),
            "`{expression}` failed: {answer}\nconsole: {:?}",
            self.complaints
        );
        Ok(answer["result"]["value"].take())
    }

    /// The text of each element that a CSS selector finds.
    pub fn texts(&mut self, selector: &str) -> Result<Vec<String>> {
        let texts = self.evaluate(&format!("{}.map(e => e.textContent)", all(selector)))?;
        Ok(serde_json::from_value(texts)?)
    }

    /// Checks that an element that the selector finds contains `text`.
    pub fn expect(&mut self, selector: &str, text: &str) -> Result<()> {
        let texts = self.texts(selector)?;
        ensure!(
            texts.iter().any(|own| own.contains(text)),
            "no {selector} has {text:?}: {texts:?}\nconsole: {:?}",
            self.complaints
        );
        Ok(())
    }

    /// The text of each cell under a heading of the first table within `selector`.
    pub fn column(&mut self, selector: &str, heading: &str) -> Result<Vec<String>> {
        let headings = self.texts(&format!("{selector} th"))?;
        let index = headings.iter().position(|own| own == heading);
        let index = index.with_context(|| format!("{selector} has only {headings:?}"))?;
        self.texts(&format!("{selector} td:nth-child({})", index + 1))
    }

    /// The left, top, width and height of the first element with this text, once it is in view.
    pub fn bounds(&mut self, selector: &str, text: &str) -> Result<[f64; 4]> {
        let bounds = self.evaluate(&format!(
            "{{ const e = {}.find(e => e.textContent.startsWith({}));
               e.scrollIntoView({{block: 'center'}});
               const r = e.getBoundingClientRect(); [r.x, r.y, r.width, r.height] }}",
            all(selector),
            json!(text)
        ))?;
        Ok(serde_json::from_value(bounds)?)
    }

    /// Clicks with the mouse, so the element must be visible and uncovered.
    pub fn click(&mut self, selector: &str, text: &str) -> Result<()> {
        let [left, top, width, height] = self.bounds(selector, text)?;
        let (x, y) = (left + width / 2.0, top + height / 2.0);
        ["mousePressed", "mouseReleased"].into_iter().try_for_each(|kind| {
            let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event).map(drop)
        })
    }

    pub fn press(&mut self, selector: &str, keys: &[&str]) -> Result<()> {
        self.evaluate(&format!("{}[0].focus()", all(selector)))?;
        keys.iter().try_for_each(|key| {
            self.call("Input.dispatchKeyEvent", json!({"type": "keyDown", "key": key})).map(drop)
        })
    }

    pub fn type_text(&mut self, selector: &str, text: &str) -> Result<()> {
        self.press(selector, &[])?;
        self.call("Input.insertText", json!({"text": text})).map(drop)
    }

    /// Ends the browser, and fails if the page logged anything or asked for another file.
    pub fn close(mut self) -> Result<()> {
        self.evaluate("new Promise(done => setTimeout(done))")?;
        ensure!(self.complaints.is_empty(), "the console shows {}", json!(self.complaints));
        Ok(())
    }

    pub fn call(&mut self, method: &str, parameters: Value) -> Result<Value> {
        self.last_id += 1;
        let mut request = json!({"id": self.last_id, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        self.channel.get_mut().write_all(format!("{request}\0").as_bytes())?;
        loop {
            let mut message = self.receive().with_context(|| format!("waiting for {method}"))?;
            if message["id"] == self.last_id {
                ensure!(message.get("error").is_none(), "{request} failed: {message}");
                return Ok(message["result"].take());
            }
        }
    }

    fn receive(&mut self) -> Result<Value> {
        let mut bytes = Vec::new();
        self.channel.read_until(0, &mut bytes).context("Chromium does not answer")?;
        let message = bytes.strip_suffix(&[0]).context("Chromium has ended")?;
        let message: Value = serde_json::from_slice(message)?;
        match message["method"].as_str().unwrap_or_default() {
            "Page.loadEventFired" => self.is_loaded = true,
            "Network.requestWillBeSent" if message["params"]["request"]["url"] == self.address => {}
            "Network.requestWillBeSent"
            | "Log.entryAdded"
            | "Runtime.consoleAPICalled"
            | "Runtime.exceptionThrown" => self.complaints.push(message.clone()),
            _ => {}
        }
        Ok(message)
    }
}

fn all(selector: &str) -> String {
    format!("[...document.querySelectorAll({})]", json!(selector))
}
