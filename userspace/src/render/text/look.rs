//! Emphasis, where the reader is a terminal.

use anstyle::{AnsiColor, Style};

#[derive(Clone, Copy)]
pub struct Look {
    pub has_colour: bool,
}

impl Look {
    pub fn title(self, text: &str) -> String {
        self.paint(Style::new().bold(), text)
    }

    pub fn headings(self, text: &str) -> String {
        self.paint(Style::new().dimmed(), text)
    }

    pub fn finding(self, text: &str) -> String {
        self.paint(AnsiColor::Red.on_default().bold(), text)
    }

    pub fn warning(self, text: &str) -> String {
        self.paint(AnsiColor::Magenta.on_default().bold(), text)
    }

    fn paint(self, style: Style, text: &str) -> String {
        if self.has_colour { format!("{style}{text}{style:#}") } else { text.into() }
    }
}
